/* The interactive `portero approvals`. An agent chooses when its requests come and go, so a key
 * that was meant for one request must never approve the next. */
#include "tools/live/prompt.h"

#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <strings.h>
#include <termios.h>

#include "proto/format.h"
#include "tools/live/live.h"
#include "tools/live/show.h"

enum {
    POLL_MS = 200
};

enum choice {
    CHOICE_NONE, /* nothing was typed yet */
    CHOICE_UNCLEAR,
    CHOICE_APPROVE,
    CHOICE_REJECT,
    CHOICE_SKIP,
    CHOICE_QUIT,
    CHOICE_GONE,
};

struct prompt {
    const struct operator_client *client;
    struct list skipped, known_silent;
    bool swapped; /* the last question went away while the person was reading it */
};

static enum choice read_choice(void)
{
    static const struct {
        const char *word;
        enum choice choice;
    } words[] = {
        {"approve", CHOICE_APPROVE}, {"yes", CHOICE_APPROVE}, {"reject", CHOICE_REJECT},
        {"no", CHOICE_REJECT},       {"skip", CHOICE_SKIP},   {"quit", CHOICE_QUIT},
    };
    char line[4097] = "";

    /* Nobody may answer a request that could not be shown. */
    if (fflush(stdout) != 0 || ferror(stdout))
        return CHOICE_QUIT;
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, POLL_MS) <= 0)
        return CHOICE_NONE;
    if (read(STDIN_FILENO, line, sizeof(line) - 1) <= 0)
        return CHOICE_QUIT;
    line[strcspn(line, "\r\n")] = '\0';
    for (size_t i = 0; i < COUNT(words); i++)
        if (strcasecmp(line, words[i].word) == 0 ||
            (strlen(line) == 1 && strncasecmp(line, words[i].word, 1) == 0))
            return words[i].choice;
    return CHOICE_UNCLEAR;
}

static bool still_waits(const struct prompt *prompt, const Portero__Question *question)
{
    AUTO_QUESTIONS struct questions found = {0};

    operator_list(prompt->client, question->id, true, &found);
    return found.count > 0;
}

/* What was typed before the prompt appeared does not count. */
static enum choice ask(const struct prompt *prompt, const Portero__Question *question)
{
    AUTO_BUF struct buf summary = BUF(64 * KIB);
    enum choice choice = CHOICE_UNCLEAR;

    show_summary(&summary, question);
    while (choice == CHOICE_UNCLEAR) {
        if (fflush(stdout) != 0)
            return CHOICE_QUIT;
        tcdrain(STDOUT_FILENO);
        tcflush(STDIN_FILENO, TCIFLUSH);
        printf("%s\n[a]pprove, [r]eject, [s]kip or [q]uit? ", buf_text(&summary));
        while ((choice = read_choice()) == CHOICE_NONE)
            if (!still_waits(prompt, question))
                return CHOICE_GONE;
    }
    return choice;
}

/* The answer names the hash of what was on the screen, not the one that came with it. */
static void send_answer(const struct prompt *prompt, const Portero__Question *question,
                        bool approve)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    AUTO_BUF struct buf hex = BUF(KIB);
    struct fault fault;

    crypto_hash_sha256(hash, (const uint8_t *)question->request, strlen(question->request));
    text_hex(&hex, hash, sizeof(hash));
    if (live_note_unrecorded(operator_answer(prompt->client, question->id, buf_text(&hex), approve,
                                             NULL, &fault)) < 0)
        complain("%s", fault.text);
    else
        puts(approve ? "Approved." : "Rejected.");
}

static enum choice handle(struct prompt *prompt, const char *id)
{
    AUTO_QUESTIONS struct questions found = {0};
    AUTO_BUF struct buf page = BUF(1024 * MIB);

    operator_list(prompt->client, id, false, &found);
    if (!found.count)
        return CHOICE_GONE;
    const Portero__Question *question = found.items[0];
    show_question(&page, question, show_width());
    if (page.failed) {
        complain("request %s is too large to show; `portero approvals --json` prints it", id);
        return CHOICE_SKIP;
    }
    printf("\n%s", buf_text(&page));

    enum choice choice = ask(prompt, question);
    if (choice == CHOICE_APPROVE && prompt->swapped) {
        puts("This is not the request that was here before. Read it, and answer again.");
        choice = ask(prompt, question);
    }
    prompt->swapped = choice == CHOICE_GONE;
    if (choice == CHOICE_GONE)
        puts("\nIt no longer waits: it expired, was withdrawn, or was answered elsewhere.");
    if (choice == CHOICE_APPROVE || choice == CHOICE_REJECT)
        send_answer(prompt, question, choice == CHOICE_APPROVE);
    return choice;
}

/* The oldest question that was not skipped, or NULL. */
static char *next_id(struct prompt *prompt)
{
    AUTO_QUESTIONS struct questions all = {0};

    operator_list(prompt->client, NULL, true, &all);
    for (size_t i = 0; i < all.silent.count; i++) {
        if (list_has(&prompt->known_silent, all.silent.items[i]))
            continue;
        list_add(&prompt->known_silent, all.silent.items[i]);
        complain("run %s does not answer; if it is suspended, resume it", all.silent.items[i]);
    }
    for (size_t i = 0; i < all.count; i++)
        if (!list_has(&prompt->skipped, all.items[i]->id))
            return xstrdup(all.items[i]->id);
    return NULL;
}

int prompt_for_answers(const struct operator_client *client)
{
    struct prompt prompt = {.client = client};
    bool said_idle = false;

    for (enum choice choice = CHOICE_NONE; choice != CHOICE_QUIT;) {
        AUTO_FREE char *id = next_id(&prompt);
        if (!id && !said_idle)
            puts("Waiting for requests; q and Enter quits.");
        said_idle = !id;
        choice = id ? handle(&prompt, id) : read_choice();
        if (id && choice == CHOICE_SKIP)
            list_add(&prompt.skipped, id);
    }
    list_free(&prompt.skipped);
    list_free(&prompt.known_silent);
    return 0;
}
