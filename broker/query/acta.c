/* The acta: one line for each attempt of a run, with the outcome that it came to. */
#include "broker/query/render.h"

#include "proto/json_values.h"
#include "proto/outcome_spellings.h"

struct acta_line {
    uint64_t seq, repeats;
    size_t arrival;
    int64_t time_ns;
    Outcome outcome;
    struct buf tool, arg, trigger;
    char *agent, *parent; /* of a sub-agent; else NULL */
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

static struct acta_line *add_line(struct acta *acta, const Record *record)
{
    struct acta_line *line = APPEND(acta->lines, acta->count);

    *line =
        (struct acta_line){.seq = record->seq, .arrival = acta->count, .time_ns = record->time_ns};
    line->tool = BUF(record->tool.len);
    line->arg = BUF(record->arg.len);
    line->trigger = BUF(SIZE_MAX);
    buf_add(&line->tool, record->tool.data, record->tool.len);
    buf_add(&line->arg, record->arg.data, record->arg.len);
    if (record->parent && *record->parent) {
        line->agent = xstrdup(record->agent);
        line->parent = xstrdup(record->parent);
    }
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
    if (record->trigger && !line->trigger.length)
        trigger_phrase(&line->trigger, record->trigger);
    return true;
}

static int compare_time(const void *left, const void *right)
{
    const struct acta_line *a = left, *b = right;

    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

static void add_json_line(struct buf *out, const struct acta_line *line)
{
    AUTO_BUF struct buf json = BUF(SIZE_MAX);

    json_begin_object(&json, NULL);
    json_add_bytes(&json, "tool", line->tool.data, line->tool.length);
    json_add_bytes(&json, "arg", line->arg.data, line->arg.length);
    json_add_text(&json, "outcome", outcome_in_acta(line->outcome));
    if (line->trigger.length)
        json_add_bytes(&json, "trigger", line->trigger.data, line->trigger.length);
    else
        json_add_null(&json, "trigger");
    if (line->parent) {
        json_add_text(&json, "agent", line->agent);
        json_add_text(&json, "parent", line->parent);
    }
    if (line->repeats)
        json_add_uint(&json, "repeats", line->repeats);
    json_end_object(&json);
    buf_add(out, json.data, json.length);
    out->failed |= json.failed || line->tool.failed || line->arg.failed || line->trigger.failed;
}

/* People read it too, so each attempt gets a line of its own. */
void acta_json(struct buf *out, struct acta *acta)
{
    if (acta->count)
        qsort(acta->lines, acta->count, sizeof(*acta->lines), compare_time);
    buf_add_byte(out, '[');
    for (size_t i = 0; i < acta->count; i++) {
        buf_add_text(out, i ? ",\n  " : "\n  ");
        add_json_line(out, &acta->lines[i]);
    }
    buf_add_text(out, acta->count ? "\n]" : "]");
}

void acta_free(struct acta *acta)
{
    for (size_t i = 0; i < acta->count; i++) {
        buf_free(&acta->lines[i].tool);
        buf_free(&acta->lines[i].arg);
        buf_free(&acta->lines[i].trigger);
        free(acta->lines[i].agent);
        free(acta->lines[i].parent);
    }
    free(acta->lines);
    *acta = (struct acta){0};
}
