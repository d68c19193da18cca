/* The acta: one line for each attempt of a run, with the outcome that it came to. */
#include "broker/query/render.h"

#include "proto/text.h"

struct acta_line {
    uint64_t seq, repeats;
    size_t arrival;
    int64_t time_ns;
    Outcome outcome;
    char *request, *trigger; /* as members of a JSON object */
};

bool record_is_notable(const Record *record)
{
    return (record->kind == KIND(ATTEMPT) || record->kind == KIND(REPEAT)) && !record->probe &&
           (record->via != VIA(WITNESS) || outcome_refuses(record->outcome));
}

static int compare_seq(const void *seq, const void *line)
{
    uint64_t a = *(const uint64_t *)seq, b = ((const struct acta_line *)line)->seq;
    return (a > b) - (a < b);
}

static char *text_of(const struct buf *buf)
{
    if (buf->failed)
        die("out of memory");
    return xstrdup(buf_text(buf));
}

static void set_trigger(struct acta_line *line, const Portero__Trigger *trigger)
{
    AUTO_BUF struct buf phrase = BUF(SIZE_MAX), json = BUF(SIZE_MAX);

    if (!trigger || line->trigger)
        return;
    trigger_phrase(&phrase, trigger);
    member_bytes(&json, "trigger", (ProtobufCBinaryData){phrase.length, phrase.data});
    line->trigger = text_of(&json);
}

static struct acta_line *add_line(struct acta *acta, const Record *record)
{
    AUTO_BUF struct buf json = BUF(SIZE_MAX);
    struct acta_line *line = APPEND(acta->lines, acta->count);

    buf_add_text(&json, "\"tool\":");
    text_json(&json, record->tool.data, record->tool.len);
    member_bytes(&json, "arg", record->arg);
    *line = (struct acta_line){.seq = record->seq,
                               .arrival = acta->count,
                               .time_ns = record->time_ns,
                               .request = text_of(&json)};
    return line;
}

bool acta_add(void *context, const Record *record)
{
    struct acta *acta = context;
    struct acta_line *line = NULL;

    if (!record_is_notable(record))
        return true;
    if (record->ref && acta->count)
        line = bsearch(&record->ref, acta->lines, acta->count, sizeof(*line), compare_seq);
    if (record->kind == KIND(REPEAT)) {
        if (line)
            line->repeats += record->count;
        return true;
    }
    line = line ? line : add_line(acta, record);
    line->outcome = record->outcome;
    set_trigger(line, record->trigger);
    return true;
}

static int compare_time(const void *left, const void *right)
{
    const struct acta_line *a = left, *b = right;

    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

void acta_json(struct buf *out, struct acta *acta)
{
    if (acta->count)
        qsort(acta->lines, acta->count, sizeof(*acta->lines), compare_time);
    buf_add_byte(out, '[');
    for (size_t i = 0; i < acta->count; i++) {
        const struct acta_line *line = &acta->lines[i];
        buf_add_text(out, i ? ",\n  {" : "\n  {");
        buf_add_text(out, line->request);
        member_text(out, "outcome", outcome_in_acta(line->outcome));
        buf_add_text(out, line->trigger ? line->trigger : ",\"trigger\":null");
        if (line->repeats)
            member_number(out, "repeats", (int64_t)line->repeats);
        buf_add_byte(out, '}');
    }
    buf_add_text(out, acta->count ? "\n]" : "]");
}

void acta_free(struct acta *acta)
{
    for (size_t i = 0; i < acta->count; i++) {
        free(acta->lines[i].request);
        free(acta->lines[i].trigger);
    }
    free(acta->lines);
    *acta = (struct acta){0};
}
