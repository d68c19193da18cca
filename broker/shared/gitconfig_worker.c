#include "broker/shared/gitconfig_worker.h"

#include <sys/prctl.h>

#include "broker/shared/gitconfig.h"
#include "proto/io.h"
#include "proto/lockdown.h"
#include "proto/wire.h"

enum {
    MAX_QUERY = 64 * 1024,
    MAX_FILE = 4 * 1024 * 1024,
    MAX_SETTINGS = 1000, /* of those that are wanted, in one file */
};

static const char harmless_keys[] =
    " core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.symlinks"
    " core.ignorecase core.autocrlf core.worktree core.sparsecheckout core.sparsecheckoutcone"
    " extensions.objectformat extensions.refstorage extensions.worktreeconfig index.sparse"
    " remote.url remote.pushurl remote.fetch remote.tagopt remote.mirror remote.promisor"
    " remote.partialclonefilter branch.remote branch.merge branch.rebase submodule.url"
    " submodule.active user.name user.email commit.gpgsign init.defaultbranch pull.rebase ";

struct reading {
    const Portero__GitconfigQuery *query;
    Portero__GitconfigAnswer *answer;
};

static void note_setting(const char *key, const char *value, void *context)
{
    const struct reading *reading = context;
    Portero__GitconfigAnswer *answer = reading->answer;
    AUTO_FREE char *word = xformat(" %s ", key);

    answer->harmless &= strstr(harmless_keys, word) != NULL;
    for (size_t i = 0; i < reading->query->n_keys && !answer->too_large; i++) {
        if (!equal(key, reading->query->keys[i]))
            continue;
        Portero__GitconfigAnswer__Setting *setting = xcalloc(1, sizeof(*setting));
        portero__gitconfig_answer__setting__init(setting);
        setting->key = xstrdup(key);
        setting->value = xstrdup(value);
        *APPEND(answer->settings, answer->n_settings) = setting;
        answer->too_large = answer->n_settings > MAX_SETTINGS;
    }
}

static int answer_query(int socket, const Portero__GitconfigQuery *query, int file)
{
    AUTO_MESSAGE Portero__GitconfigAnswer *answer = xcalloc(1, sizeof(*answer));
    AUTO_BUF struct buf text = BUF(MAX_FILE);
    struct gitconfig_reader reader = {
        .path = query->path,
        .home = query->home,
        .git_folder = query->every_include ? NULL : query->git_folder,
        .on_value = note_setting,
        .context = &(struct reading){query, answer},
    };

    portero__gitconfig_answer__init(answer);
    answer->harmless = read_all(file, &text) == 0;
    answer->too_large = text.failed;
    /* Git reads on after a NUL, so the parser must not stop at one. */
    for (size_t i = 0; i < text.length; i++)
        if (!text.data[i])
            text.data[i] = ' ';
    gitconfig_parse(&reader, buf_text(&text));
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
        if (!query || !file.count || answer_query(socket, query, file.fd[0]) < 0)
            _exit(0);
    }
}
