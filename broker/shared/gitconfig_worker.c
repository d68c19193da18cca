#include "broker/shared/gitconfig_worker.h"

#include <sys/prctl.h>

#include "broker/shared/gitconfig_rules.h"
#include "broker/shared/gitindex.h"
#include "proto/io.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

enum {
    MAX_QUERY = 64 * 1024,
    MAX_FILE = 4 * 1024 * 1024,
    MAX_INDEX = 128 * 1024 * 1024,
    MAX_SETTINGS = 1000, /* of those that are wanted, in one file */
};

struct reading {
    const Portero__GitconfigQuery *query;
    Portero__GitconfigAnswer *answer;
    size_t answer_size;
};

static void add_setting(const struct gitconfig_setting *found, void *context)
{
    Portero__GitconfigAnswer *answer = context;

    if (answer->too_large)
        return;
    Portero__GitconfigAnswer__Setting *setting = xcalloc(1, sizeof(*setting));
    portero__gitconfig_answer__setting__init(setting);
    setting->key = xstrdup(found->key);
    setting->subsection = xstrdup(found->subsection);
    setting->value = xstrdup(found->value);
    *APPEND(answer->settings, answer->n_settings) = setting;
    answer->too_large = answer->n_settings > MAX_SETTINGS;
}

static void note_setting(const struct gitconfig_setting *setting, void *context)
{
    const struct reading *reading = context;
    const Portero__GitconfigQuery *query = reading->query;

    reading->answer->harmless &= gitconfig_suits_new_repository(setting);
    if (list_has(&(struct list){query->keys, query->n_keys}, setting->key) ||
        (query->preferences && gitconfig_is_preference(setting)))
        add_setting(setting, reading->answer);
}

/* Git reads on after a NUL, so the parser must not stop at one. Returns false if there was one, or
 * if the file was not read whole. */
static bool read_text(int file, struct buf *text)
{
    bool whole = read_all(file, text) == 0;

    for (size_t i = 0; i < text->length; i++)
        if (!text->data[i]) {
            text->data[i] = ' ';
            whole = false;
        }
    return whole;
}

static int answer_query(int socket, const Portero__GitconfigQuery *query,
                        const struct wire_fds *files)
{
    AUTO_MESSAGE Portero__GitconfigAnswer *answer = xcalloc(1, sizeof(*answer));
    AUTO_BUF struct buf text = BUF(MAX_FILE), draft = BUF(MAX_FILE);
    struct gitconfig_reader reader = {
        .path = query->path,
        .home = query->home,
        .git_folder = query->every_include ? NULL : query->git_folder,
        .on_setting = note_setting,
        .context = &(struct reading){query, answer, 0},
    };

    portero__gitconfig_answer__init(answer);
    answer->harmless = read_text(files->fd[0], &text);
    answer->too_large = text.failed;
    if (files->count > 1) {
        struct gitconfig_change change = {
            .removable_remotes = {query->removable_remotes, query->n_removable_remotes},
            .on_address = add_setting,
            .context = answer};
        answer->harmless &=
            read_text(files->fd[1], &draft) &&
            gitconfig_change_is_harmless(&change, buf_text(&text), buf_text(&draft));
        answer->new_remotes = change.new_remotes.items;
        answer->n_new_remotes = change.new_remotes.count;
    } else if (!gitconfig_parse(&reader, buf_text(&text))) {
        answer->harmless = false;
    }
    return wire_send(socket, &answer->base, NULL, 0);
}

static void note_tracked(const struct gitindex_entry *entry, void *context)
{
    struct reading *reading = context;
    Portero__GitconfigAnswer *answer = reading->answer;

    if (reading->query->n_keys) {
        if (equal(entry->name, reading->query->keys[0]))
            answer->tracked_size = entry->size;
    } else if ((reading->answer_size += strlen(entry->name) + 20) < GITCONFIG_MAX_ANSWER) {
        *APPEND(answer->tracked, answer->n_tracked) = xstrdup(entry->name);
        *APPEND(answer->changed, answer->n_changed) = entry->changed;
        *APPEND(answer->sizes, answer->n_sizes) = entry->size;
    }
}

static int answer_for_index(int socket, const Portero__GitconfigQuery *query, int file)
{
    AUTO_MESSAGE Portero__GitconfigAnswer *answer = xcalloc(1, sizeof(*answer));
    AUTO_BUF struct buf index = BUF(MAX_INDEX);
    struct reading reading = {query, answer, 0};

    portero__gitconfig_answer__init(answer);
    answer->too_large = read_all(file, &index) < 0 ||
                        !gitindex_parse(&index, note_tracked, &reading) ||
                        reading.answer_size >= GITCONFIG_MAX_ANSWER;
    return wire_send(socket, &answer->base, NULL, 0);
}

void gitconfig_serve(int socket)
{
    lockdown_memory();
    prctl(PR_SET_NAME, "portero-gitconfig"); /* a fork of the launcher has its name */
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(NULL, 0);
    for (;;) {
        AUTO_FDS struct wire_fds file = {0};
        AUTO_MESSAGE Portero__GitconfigQuery *query =
            wire_receive(socket, &portero__gitconfig_query__descriptor, MAX_QUERY, &file);
        if (!query || !file.count ||
            (query->is_index ? answer_for_index(socket, query, file.fd[0])
                             : answer_query(socket, query, &file)) < 0)
            _exit(0);
    }
}
