/* portero approvals, approve and reject. */
#include <getopt.h>
#include <stdio.h>

#include "broker/shared/document.h"
#include "broker/shared/operator_address.h"
#include "tools/commands.h"
#include "tools/grant/predict.h"
#include "tools/live/live.h"
#include "tools/live/prompt.h"
#include "tools/live/save.h"
#include "tools/live/show.h"

static const char approvals_usage[] =
    "Usage: portero approvals [--json | --list] [ID]\n"
    "Shows the requests that wait for a person, whole, in every live run. On a terminal it keeps\n"
    "watching, and asks for your answer to each.\n"
    "\n"
    "  --json    print one JSON object a line, and exit\n"
    "  --list    print them for reading, and exit; the default off a terminal\n"
    "  --system  those of the system broker's runs\n"
    "  ID        only this request\n";

static const char answer_usage[] =
    "Usage: portero approve [OPTION...] ID\n"
    "       portero reject [OPTION...] ID\n"
    "Answers one waiting request, once. `portero approvals` shows each with its ID.\n"
    "\n"
    "  --reason TEXT    why, for the record; the agent is told the reason for a rejection\n"
    "  --approver NAME  the person for whom you answer; it is recorded after your own name\n"
    "  --sha256 HASH    answer only if this is the hash of the request\n"
    "  --save FILE      with approve: also add the path or host to this grant file\n"
    "  --system         answer for a run of the system broker, as one of its approvers\n";

static int print_one(const Portero__Question *question, bool json, bool first)
{
    AUTO_BUF struct buf out = BUF(1024 * MIB);

    if (json) {
        question_json(&out, question);
        buf_add_byte(&out, '\n');
    } else {
        buf_add_text(&out, first ? "" : "\n");
        show_question(&out, question, show_width());
    }
    if (out.failed) {
        complain("request %s is too large to show", question->id);
        return 1;
    }
    fwrite(out.data, 1, out.length, stdout);
    return 0;
}

/* The start of an id is never enough: it is the same for every request of a run, so it could come
 * to mean one that the person has not seen. */
static int refuse_partial_id(const struct operator_client *client, const char *id)
{
    AUTO_QUESTIONS struct questions all = {0};
    const char *whole = NULL;
    size_t matches = 0;

    operator_list(client, NULL, true, &all);
    for (size_t i = 0; i < all.count; i++)
        if (starts_with(all.items[i]->id, id) && matches++ == 0)
            whole = all.items[i]->id;
    complain("no request %s is waiting: the whole id is needed, all %d characters; %s%s", id,
             QUESTION_ID_LENGTH,
             matches == 1 ? "one that waits is " : "`portero approvals` lists them",
             matches == 1 ? whole : "");
    if (!matches)
        live_hint_system();
    return 1;
}

static int print_waiting(const struct operator_client *client, const char *id, bool json)
{
    AUTO_QUESTIONS struct questions found = {0};
    int status = 0;

    operator_list(client, id, false, &found);
    for (size_t i = 0; i < found.count; i++)
        status |= print_one(found.items[i], json, i == 0);
    for (size_t i = 0; i < found.silent.count; i++)
        complain("run %s is left out: it is suspended, or was started outside this container",
                 found.silent.items[i]);
    if (!found.count && id && strlen(id) != QUESTION_ID_LENGTH)
        return refuse_partial_id(client, id);
    if (!found.count && id)
        complain("no request %s is waiting", id);
    if (!found.count && (id || !json))
        live_hint_system();
    if (!found.count && id)
        return 1;
    if (!json && isatty(STDOUT_FILENO))
        puts(found.count ? "\nAnswer with `portero approve ID` or `portero reject ID`."
                         : "Nothing waits for approval.");
    return status;
}

int command_approvals(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool json = false, once = !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO);
    struct operator_client client;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option != 'j' && option != 'l')
            return live_usage(approvals_usage, option == 'h');
        json |= option == 'j';
        once = true;
    }
    if (argc - optind > 1)
        return live_usage(approvals_usage, false);
    AUTO_FREE char *state = live_client(&client);
    if (!state)
        return 1;
    if (once || argv[optind])
        return print_waiting(&client, argv[optind], json);
    live_hint_system();
    return prompt_for_answers(&client);
}

static int add_line(struct saving *saving, const char *tool, const char *line, struct fault *fault)
{
    __attribute__((cleanup(request_free))) struct request request;

    request_parse_line(&request, tool, line, "/", "/");
    return saving_add(saving, &request, fault);
}

/* Exactly what the question says that it adds. */
static int add_answer(struct saving *saving, const struct operator_client *client, const char *id,
                      struct fault *fault)
{
    AUTO_QUESTIONS struct questions found = {0};

    operator_list(client, id, false, &found);
    if (!found.count)
        return fail(fault, "no request %s is waiting; `portero approvals` lists those that wait",
                    id);
    const Portero__Question *question = found.items[0];
    AUTO_DOCUMENT json_t *frozen =
        document_load(question->request, strlen(question->request), id, fault);
    const char *target = json_string_value(json_object_get(frozen, "target"));
    const char *adds = json_string_value(json_object_get(frozen, "adds"));
    if (!target || !adds)
        return fail(fault,
                    "approving %s allows one action and adds nothing, so there is nothing to save; "
                    "leave out --save",
                    id);
    if (starts_with(adds, "fs.read and ") && add_line(saving, "fs.read", target, fault) < 0)
        return -1;
    return add_line(saving, question->tool,
                    equal(question->tool, "web.request") ? question->arg : target, fault);
}

static int answer(int argc, char **argv, bool approve)
{
    static const struct option options[] = {
        {"sha256", required_argument, NULL, 's'},   {"reason", required_argument, NULL, 'r'},
        {"approver", required_argument, NULL, 'a'}, {"save", required_argument, NULL, 'f'},
        {"help", no_argument, NULL, 'h'},           {0},
    };
    const char *sha256 = NULL, *file = NULL, *reason = NULL, *approver = NULL;
    AUTO_SAVING struct saving saving = {0};
    struct operator_client client;
    struct fault fault;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 's')
            sha256 = optarg;
        else if (option == 'r')
            reason = optarg;
        else if (option == 'a')
            approver = optarg;
        else if (option == 'f' && approve)
            file = optarg;
        else
            return live_usage(answer_usage, option == 'h');
    }
    if (argc - optind != 1)
        return live_usage(answer_usage, false);
    AUTO_FREE char *state = live_client(&client);
    if (!state)
        return 1;
    client.approver = approver;
    if (file && (saving_begin(&saving, file, &fault) < 0 ||
                 add_answer(&saving, &client, argv[optind], &fault) < 0))
        return live_failure(&fault);
    if (live_note_unrecorded(
            operator_answer(&client, argv[optind], sha256, approve, reason, &fault)) < 0)
        return fault.code == ENOENT && strlen(argv[optind]) != QUESTION_ID_LENGTH
                   ? refuse_partial_id(&client, argv[optind])
                   : live_failure(&fault);
    printf("%s %s\n", approve ? "approved" : "rejected", argv[optind]);
    return file && saving_finish(&saving, &fault) < 0 ? live_failure(&fault) : 0;
}

int command_approve(int argc, char **argv)
{
    return answer(argc, argv, true);
}

int command_reject(int argc, char **argv)
{
    return answer(argc, argv, false);
}
