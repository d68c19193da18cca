/* What the commands that read the store share. */
#pragma once

#include <getopt.h>
#include <stdio.h>

#include "broker/query/render.h"
#include "broker/query/runs.h"
#include "proto/text.h"
#include "tools/commands.h"

#define STORE_HELP                                                                                \
    "  --store PATH        read a bundle (- for stdin), or a copy of a state folder, unchanged\n" \
    "  --system            read the system broker's store: your own runs, or all for auditors\n"

enum {
    SHORT_HASH_SIZE = 8 /* bytes of a hash that a table shows */
};

/* What was typed. A flag is its long name, and the last of each counts. */
struct arguments {
    const char *command;
    struct flag {
        const char *name, *value; /* "" if it takes none */
    } flags[32];
    size_t count;
    const char *operand; /* the first, or NULL */
    char *const *operands;
    size_t operand_count;
};

/* `names` are separated by spaces, and end in '=' if they take a value. A last "*" allows
 * one operand, and "**" any number. Exits after --help, or with 2 after a mistake. */
void arguments_parse(struct arguments *arguments, int argc, char **argv, const char *names,
                     const char *help);
const char *flag(const struct arguments *arguments, const char *name); /* NULL if not given */
_Noreturn void misused(const struct arguments *arguments, const char *format, ...) PRINTF(2, 3);
uint64_t flag_number(const struct arguments *arguments, const char *name); /* 0 if not given */
const char *flag_output(const struct arguments *arguments); /* NULL for standard output */

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_CSV,
};

enum format flag_format(const struct arguments *arguments); /* --json, --csv or --format */

bool names_bundle(const char *store); /* whether this value of --store is no folder */

/* The store or the bundle that --store names, or the user's own store. */
struct reader *open_reader(const struct arguments *arguments, struct fault *fault);

/* A key or a checkpoint from a file, whatever editor or mail program it went through. */
int read_note(const char *path, struct buf *out, struct fault *fault);

/* What --key and --checkpoint give, each if it is there. */
int read_anchors(const struct arguments *arguments, struct buf *key, struct buf *checkpoint,
                 struct fault *fault);

int failed(const struct fault *fault); /* says it, and yields the exit status */

/* Writes to stdout and empties the buffer. False if that failed. */
bool emit(struct buf *out);

/* A table's cell: escaped, then padded to `width` and two spaces. */
void cell(struct buf *out, ProtobufCBinaryData text, size_t width);
void cell_time(struct buf *out, int64_t nanoseconds);
/* A CSV field that no spreadsheet takes for a formula, and the comma or line end after it. */
void csv_field(struct buf *out, ProtobufCBinaryData text, bool last);
void add_escaped(struct buf *out, ProtobufCBinaryData text);
void add_argv(struct buf *out, const Portero__Start *start); /* not escaped */

static inline ProtobufCBinaryData bytes_of(const struct buf *buf)
{
    return (ProtobufCBinaryData){buf->length, buf->data};
}
