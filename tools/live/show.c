/* Lays out a waiting request for a person. An agent wrote it, so each of its lines is escaped and
 * has a margin that it cannot forge. */
#include "tools/live/show.h"

#include <jansson.h>
#include <sys/ioctl.h>

#include "proto/format.h"
#include "proto/text.h"

enum {
    LABEL_WIDTH = 11,
    MARGIN = 2 + LABEL_WIDTH + 2,
    SUMMARY_ARG = 60,
    MAX_DEPTH = 2, /* anything deeper is shown as JSON */
};

struct page {
    struct buf *out;
    size_t room; /* columns beside the margin */
};

/* How many bytes of escaped text fit beside the margin: up to a line feed, or else to a space. */
static size_t fitting(const uint8_t *text, size_t length, size_t room)
{
    size_t at = 0, after_space = 0;

    for (size_t used = 0; at < length && text[at] != '\n';) {
        uint32_t character = 0;
        size_t size = utf8_decode(text + at, length - at, &character);
        used += character == '\t' || character >= 0x1100 ? 2 : 1;
        if (used > room)
            return after_space ? after_space : at;
        at += size ? size : 1;
        if (character == ' ')
            after_space = at;
    }
    return at;
}

/* "| " opens a line of the value, and ": " goes on with one that did not fit. */
static void add_text(const struct page *page, const char *label, const void *bytes, size_t length)
{
    AUTO_BUF struct buf name = BUF(page->out->limit), text = BUF(page->out->limit);
    const char *margin = NULL;
    size_t at = 0;

    text_escape(&name, label, strlen(label));
    text_escape_lines(&text, bytes, length);
    page->out->failed |= name.failed || text.failed;
    buf_format(page->out, "  %-*s| ", LABEL_WIDTH, buf_text(&name));
    while (at < text.length) {
        if (margin)
            buf_format(page->out, "\n%*s", MARGIN, margin);
        for (size_t end = at + fitting(text.data + at, text.length - at, page->room); at < end;
             at++)
            buf_add_text(page->out,
                         text.data[at] == '\t' ? "\\t" : (char[]){(char)text.data[at], 0});
        margin = text.data[at] == '\n' ? "| " : ": ";
        at += text.data[at] == '\n';
    }
    buf_add_byte(page->out, '\n');
}

static void add_string(const struct page *page, const char *label, const char *text)
{
    add_text(page, label, text, strlen(text));
}

static void add_value(const struct page *page, const char *label, json_t *value, int depth)
{
    const char *key;
    json_t *inner;
    size_t index;

    if (json_is_string(value)) {
        add_text(page, label, json_string_value(value), json_string_length(value));
    } else if (json_array_size(value) && depth < MAX_DEPTH) {
        json_array_foreach (value, index, inner) {
            AUTO_FREE char *name = xformat("%s[%zu]", label, index);
            add_value(page, json_array_size(value) > 1 ? name : label, inner, depth + 1);
        }
    } else if (json_object_size(value) && depth == 0) {
        json_object_foreach (value, key, inner)
            add_value(page, key, inner, depth + 1);
    } else {
        AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);
        page->out->failed |= !text;
        add_string(page, label, text ? text : "");
    }
}

static void add_request(const struct page *page, const char *frozen)
{
    json_auto_t *request = json_loads(frozen, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);

    /* Jansson does not take the escapes of bytes that are not UTF-8. */
    if (request)
        add_value(page, "request", request, 0);
    else
        add_string(page, "request", frozen);
}

static void add_trigger(const struct page *page, const Portero__Question *question)
{
    const Portero__Trigger *trigger = question->trigger;
    const char *basis = question_basis(question);
    AUTO_BUF struct buf text = BUF(MIB);

    buf_add_text(&text, equal(basis, "injection")   ? "INJECTION DETECTED in "
                        : equal(basis, "suspected") ? "possible injection in "
                                                    : "mentioned in ");
    text_escape(&text, trigger->source.data, trigger->source.len);
    buf_format(&text, ", %llu bytes from byte %llu", (unsigned long long)trigger->length,
               (unsigned long long)trigger->offset);
    add_string(page, "trigger", buf_text(&text));
    add_string(page, "passage", question->excerpt);
}

static struct page page_of(struct buf *out, size_t width)
{
    return (struct page){out, width > MARGIN + 10 ? width - MARGIN - 1 : 10};
}

void show_request(struct buf *out, const char *frozen, size_t width)
{
    struct page page = page_of(out, width);
    add_request(&page, frozen);
}

void show_question(struct buf *out, const Portero__Question *question, size_t width)
{
    struct page page = page_of(out, width);
    int64_t left = (question->expires_ns - clock_wall_ns()) / 1000000000;
    AUTO_BUF struct buf hash = BUF(KIB), title = BUF(64 * KIB);

    buf_format(&title, "Request %s from %.200s (run %.8s), %lld s left", question->id,
               question->agent, question->run, left > 0 ? (long long)left : 0);
    text_escape(out, title.data, title.length);
    buf_add_byte(out, '\n');
    if (*question->requester)
        add_string(&page, "requester", question->requester);
    if (*question->profile)
        add_string(&page, "profile", question->profile);
    add_request(&page, question->request);
    text_hex(&hash, question->sha256.data, question->sha256.len);
    add_string(&page, "sha256", buf_text(&hash));
    if (question->trigger)
        add_trigger(&page, question);
    if (question->widens)
        buf_add_text(out, "Approving ADDS this to the grant for the rest of the run.\n");
}

void show_summary(struct buf *out, const Portero__Question *question)
{
    size_t length = strnlen(question->arg, SUMMARY_ARG);

    while (length && (question->arg[length] & 0xc0) == 0x80)
        length--;
    text_escape(out, question->id, strlen(question->id));
    buf_add_text(out, ": ");
    text_escape(out, question->tool, strlen(question->tool));
    buf_add_byte(out, ' ');
    text_escape(out, question->arg, length);
    buf_add_text(out, question->arg[length] ? "..." : "");
}

size_t show_width(void)
{
    struct winsize size;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        return SIZE_MAX;
    return size.ws_col ? size.ws_col : 80;
}
