/* portero key, portero key rotate, portero checkpoint */
#include <inttypes.h>

#include "broker/query/rotate.h"
#include "proto/surroundings.h"
#include "tools/record/common.h"
#include "tools/secrets/audit.h"

static const char key_help[] =
    "Usage: portero key [--store DIR]\n"
    "       portero key rotate\n"
    "Prints the public key that the store's checkpoints are signed with. Keep it elsewhere, and\n"
    "give it to `portero verify --key`.\n\n"
    "`rotate` makes a new key and prints it. The old one signs for it and is destroyed, so every\n"
    "earlier public key still anchors the store. Live runs go on. With --system it is root's.\n"
    "\n" STORE_HELP;

static const char checkpoint_help[] =
    "Usage: portero checkpoint [--store DIR]\n"
    "Prints the latest signed checkpoint. Keep it elsewhere: `portero verify --checkpoint` then\n"
    "shows whether even the key's owner cut or rewrote the store.\n\n" STORE_HELP;

/* Someone who asks before the first run wants to anchor the store from its beginning. */
static int load_status(const struct arguments *arguments, struct store_status *status,
                       struct fault *fault)
{
    AUTO_READER struct reader *reader = open_reader(arguments, fault);

    if (!reader || reader_status(reader, status, fault) < 0)
        return -1;
    if (*status->key)
        return 0;
    struct store *store = store_open(reader_path(reader), fault);
    if (!store)
        return -1;
    store_close(store);
    return reader_status(reader, status, fault);
}

static int print_head(const struct arguments *arguments, bool key)
{
    AUTO_BUF struct buf out = BUF(4 * KIB);
    struct store_status status;
    struct fault fault;

    if (load_status(arguments, &status, &fault) < 0)
        return failed(&fault);
    const char *text = key ? status.key : status.checkpoint;
    text_escape_lines(&out, text, strlen(text));
    buf_add_text(&out, key ? "\n" : "");
    emit(&out);
    return 0;
}

static int rotate(struct store *store, struct fault *fault)
{
    struct audit audit = {.kind = KIND(KEY), .op = "rotate"};
    struct rotation rotation;
    struct fault left;
    int result = rotation_begin(&rotation, store, fault);

    if (result == 0) {
        audit.name = rotation.old_key;
        audit.terms = rotation.next->verifier.text;
        result = audit_append(store, &audit, "", fault);
    }
    if (rotation_end(&rotation, store, &left) < 0 && result == 0)
        return fail(fault,
                    "the new key is in use, but the old one is not destroyed: %s; then "
                    "rotate again",
                    left.text);
    if (result == 0)
        complain("the key was rotated, as record %" PRIu64 " says. Keep the new one elsewhere, and "
                 "make a new backup: earlier ones hold the old private key",
                 audit.seq);
    return result;
}

int command_key(int argc, char **argv)
{
    struct arguments arguments;
    struct store_status status;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, "store= *", key_help);
    if (!arguments.operand)
        return print_head(&arguments, true);
    if (!equal(arguments.operand, "rotate"))
        misused(&arguments, "unexpected argument \"%s\"", arguments.operand);
    if (flag(&arguments, "store"))
        misused(&arguments, "--store changes nothing; PORTERO_HOME names another state folder");

    AUTO_FREE char *state =
        load_status(&arguments, &status, &fault) < 0 ? NULL : place_state(&fault);
    struct store *store = state ? store_open(state, &fault) : NULL;
    int result = store ? rotate(store, &fault) : -1;
    store_close(store);
    return result < 0 ? failed(&fault) : print_head(&arguments, true);
}

int command_checkpoint(int argc, char **argv)
{
    struct arguments arguments;

    arguments_parse(&arguments, argc, argv, "store=", checkpoint_help);
    return print_head(&arguments, false);
}
