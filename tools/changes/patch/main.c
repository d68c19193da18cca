/* portero-patch: turns two versions of a file into a patch in git's format, with libgit2. Both are
 * an agent's, so it can open nothing, and only answers on descriptor 3. Its other use of libgit2 is
 * in ignore_rules.h. */
#include <git2.h>

#include "proto/changes.pb-c.h"
#include "proto/lockdown.h"
#include "proto/wire.h"
#include "tools/changes/patch/ignore_rules.h"

enum {
    SOCKET_FD = 3
};

/* As git does: in quotes, with octal escapes, if it holds anything but plain ASCII. */
static void add_path(struct buf *out, const char *prefix, const char *path)
{
    AUTO_BUF struct buf escaped = BUF(SIZE_MAX);

    for (const uint8_t *at = (const uint8_t *)path; *at; at++)
        if (*at < ' ' || *at > '~')
            buf_format(&escaped, "\\%03o", *at);
        else
            buf_format(&escaped, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    const char *quote = escaped.length != strlen(path) ? "\"" : "";
    buf_format(out, "%s%s%s%s", quote, prefix, buf_text(&escaped), quote);
    out->failed |= escaped.failed;
}

static void add_file_line(struct buf *out, const char *mark, const char *prefix, const char *path)
{
    buf_add_text(out, mark);
    add_path(out, path ? prefix : "", path ? path : "/dev/null");
    buf_add_text(out, path && strchr(path, ' ') ? "\t\n" : "\n");
}

static int add_id(struct buf *out, uint32_t mode, ProtobufCBinaryData contents)
{
    git_oid id = {0};

    if (mode && git_odb_hash(&id, contents.len ? (char *)contents.data : "", contents.len,
                             GIT_OBJECT_BLOB) < 0)
        return -1;
    buf_add_text(out, git_oid_tostr_s(&id));
    return 0;
}

/* libgit2 knows no modes for buffers, so the header is written here. */
static int add_header(struct buf *out, const Portero__PatchRequest *file, bool same_contents)
{
    buf_add_text(out, "diff --git ");
    add_path(out, "a/", file->path);
    buf_add_byte(out, ' ');
    add_path(out, "b/", file->path);
    buf_add_byte(out, '\n');
    if (!file->old_mode)
        buf_format(out, "new file mode %06o\n", file->new_mode);
    else if (!file->new_mode)
        buf_format(out, "deleted file mode %06o\n", file->old_mode);
    else if (file->old_mode != file->new_mode)
        buf_format(out, "old mode %06o\nnew mode %06o\n", file->old_mode, file->new_mode);
    if (same_contents && file->old_mode && file->new_mode)
        return 0;
    buf_add_text(out, "index ");
    if (add_id(out, file->old_mode, file->old_contents) < 0)
        return -1;
    buf_add_text(out, "..");
    if (add_id(out, file->new_mode, file->new_contents) < 0)
        return -1;
    if (file->old_mode == file->new_mode)
        buf_format(out, " %06o", file->new_mode);
    buf_add_byte(out, '\n');
    return 0;
}

static int add_line(const git_diff_delta *delta UNUSED, const git_diff_hunk *hunk UNUSED,
                    const git_diff_line *line, void *out)
{
    if (line->origin == GIT_DIFF_LINE_CONTEXT || line->origin == GIT_DIFF_LINE_ADDITION ||
        line->origin == GIT_DIFF_LINE_DELETION)
        buf_add_byte(out, (uint8_t)line->origin);
    if (line->origin != GIT_DIFF_LINE_FILE_HDR)
        buf_add(out, line->content, line->content_len);
    return 0;
}

static int add_patch(struct buf *out, const Portero__PatchRequest *file)
{
    ProtobufCBinaryData old = file->old_contents, new = file->new_contents;
    bool same = old.len == new.len && (!old.len || memcmp(old.data, new.data, old.len) == 0);
    git_diff_options options;
    git_patch *patch = NULL;

    if (same)
        return file->old_mode == file->new_mode ? 0 : add_header(out, file, true);
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = GIT_DIFF_SHOW_BINARY | GIT_DIFF_INDENT_HEURISTIC;
    if (add_header(out, file, false) < 0 ||
        git_patch_from_buffers(&patch, old.len ? (char *)old.data : "", old.len, "file",
                               new.len ? (char *)new.data : "", new.len, "file", &options) < 0)
        return -1;
    if (!(git_patch_get_delta(patch)->flags & GIT_DIFF_FLAG_BINARY)) {
        add_file_line(out, "--- ", "a/", file->old_mode ? file->path : NULL);
        add_file_line(out, "+++ ", "b/", file->new_mode ? file->path : NULL);
    }
    int result = git_patch_print(patch, add_line, out);
    git_patch_free(patch);
    return result;
}

int main(int argc, char **argv)
{
    lockdown_memory();
    lockdown_capabilities(NULL, 0);
    if (git_libgit2_init() < 0)
        die("cannot start libgit2");
    if (argc == 3 && equal(argv[1], "ignored")) {
        ignore_rules_serve(SOCKET_FD, argv[2]);
        _exit(0);
    }
    lockdown_syscalls(NULL, 0);
    for (;;) {
        AUTO_MESSAGE Portero__PatchRequest *request =
            wire_receive(SOCKET_FD, &portero__patch_request__descriptor, 512 * MIB, NULL);
        Portero__PatchText reply = PORTERO__PATCH_TEXT__INIT;
        AUTO_BUF struct buf text = BUF(1000 * MIB);

        if (!request)
            _exit(0);
        if (add_patch(&text, request) < 0)
            reply.error = git_error_last() ? git_error_last()->message : "libgit2 failed";
        else if (text.failed)
            reply.error = "the patch is too large";
        else
            reply.text = (ProtobufCBinaryData){text.length, text.data};
        if (wire_send(SOCKET_FD, &reply.base, NULL, 0) < 0)
            _exit(1);
    }
}
