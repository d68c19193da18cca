#include "broker/shared/leak.h"

#include "broker/shared/formats.h"

struct leak_rules *leak_rules_new(int marks)
{
    struct leak_rules *rules = xcalloc(1, sizeof(*rules));

    rules->marks_file = marks;
    formats_index(rules->starts);
    leak_rules_refresh(rules);
    return rules;
}

void leak_rules_refresh(struct leak_rules *rules)
{
    marks_refresh(&rules->marks, rules->marks_file);
}

static bool has_bit(const uint8_t *bits, uint32_t index)
{
    return bits[index / 8] >> index % 8 & 1;
}

/* Nearly every position is dismissed by two look-ups. */
static bool find(const struct leak_rules *rules, const uint8_t *bytes, size_t length, size_t from,
                 bool formats, struct leak *leak)
{
    const struct marks *marks = rules->marks.head.count ? &rules->marks : NULL;

    if (!marks && !formats)
        return false;
    for (size_t at = from; at + FORM_MIN_LENGTH <= length; at++) {
        if (marks && has_bit(marks->anchors, marks_anchor(marks, bytes + at))) {
            const struct mark *mark = marks_match(marks, bytes + at, length - at);
            if (mark) {
                *leak = (struct leak){mark->what, .stored = true, at, mark->length};
                return true;
            }
        }
        if (formats && has_bit(rules->starts, bytes[at] | (uint32_t)bytes[at + 1] << 8) &&
            formats_match(bytes, length, at, leak))
            return true;
    }
    return false;
}

bool leak_find(const struct leak_rules *rules, const void *bytes, size_t length, size_t from,
               struct leak *leak)
{
    return find(rules, bytes, length, from, true, leak);
}

size_t leak_mask(const struct leak_rules *rules, void *bytes, size_t length, bool formats)
{
    size_t count = 0;
    struct leak leak;

    for (size_t at = 0; find(rules, bytes, length, at, formats, &leak); count++) {
        memset((uint8_t *)bytes + leak.offset + leak.shown, '*', leak.length - leak.shown);
        at = leak.offset + leak.length;
    }
    return count;
}
