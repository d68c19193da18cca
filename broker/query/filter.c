#include "broker/query/filter.h"

#include <ctype.h>
#include <sodium.h>
#include <time.h>

#include "broker/query/render.h"
#include "proto/outcome_spellings.h"
#include "proto/text.h"

#define SECOND INT64_C(1000000000)
#define LAST_SECOND (INT64_MAX / SECOND - 100)
#define MICROSECOND 1000 /* the finest that times print */

/* All that a time names, to the precision in which it was written: a date is a whole day. */
struct period {
    int64_t start, end; /* start <= time < end */
};

static int64_t nanoseconds_of(time_t seconds)
{
    return seconds < 0 ? 0 : (seconds > LAST_SECOND ? LAST_SECOND : seconds) * SECOND;
}

static bool parse_age(const char *text, int64_t *nanoseconds)
{
    static const char units[] = "smhdw";
    static const int64_t lengths[] = {1, 60, 3600, 86400, 604800};
    size_t digits = strspn(text, "0123456789");
    bool one_unit = (text[digits] && !text[digits + 1]) || equal(text + digits, "min");
    const char *unit = one_unit ? strchr(units, text[digits]) : NULL;
    AUTO_FREE char *count = xstrndup(text, digits);
    uint64_t number;

    if (!unit || !text_to_number(count, (uint64_t)(LAST_SECOND / lengths[unit - units]), &number))
        return false;
    *nanoseconds = clock_wall_ns() - (int64_t)number * lengths[unit - units] * SECOND;
    return true;
}

static const char *parse_clock(const char *text, struct tm *parts, int64_t *fraction,
                               int64_t *length)
{
    const char *rest = strptime(text, "%H:%M", parts);

    *length = 60 * SECOND;
    if (rest && *rest == ':') {
        rest = strptime(rest, ":%S", parts);
        *length = SECOND;
    }
    if (rest && *rest == '.') {
        for (int64_t weight = SECOND / 10; isdigit((uint8_t) * ++rest); weight /= 10)
            *fraction += (*rest - '0') * weight;
        *length = MICROSECOND;
    }
    return rest;
}

/* By the calendar, as a day on which the clocks change is not 24 hours long. */
static int64_t midnight(const struct tm *day, int days_later)
{
    return nanoseconds_of(mktime(&(struct tm){.tm_year = day->tm_year,
                                              .tm_mon = day->tm_mon,
                                              .tm_mday = day->tm_mday + days_later,
                                              .tm_isdst = -1}));
}

static bool parse_date(const char *text, struct period *period)
{
    struct tm parts = {.tm_isdst = -1}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    int64_t fraction = 0, length = 0;

    if (rest && *rest && strchr("Tt ", *rest))
        rest = parse_clock(rest + 1, &parts, &fraction, &length);
    bool local = rest && !*rest;
    if (rest && *rest)
        rest = equal(rest, "z") ? "" : strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return false;

    int day = parts.tm_mday;
    time_t seconds = local ? mktime(&parts) : timegm(&parts) - zone.tm_gmtoff;
    period->start = nanoseconds_of(seconds) + fraction;
    period->end = length  ? period->start + length
                  : local ? midnight(&parts, 1)
                          : nanoseconds_of(seconds + 86400);
    return parts.tm_mday == day; /* 30 February has become a day in March */
}

static int parse_period(const char *text, struct period *period, struct fault *fault)
{
    uint64_t seconds;

    if (equal(text, "today") || equal(text, "yesterday")) {
        struct tm today = {0};
        int offset = equal(text, "today") ? 0 : -1;
        localtime_r(&(time_t){time(NULL)}, &today);
        *period = (struct period){midnight(&today, offset), midnight(&today, offset + 1)};
    } else if (*text == '@' && text_to_number(text + 1, LAST_SECOND, &seconds)) {
        *period = (struct period){(int64_t)seconds * SECOND, ((int64_t)seconds + 1) * SECOND};
    } else if (parse_age(equal(text, "now") ? "0s" : text, &period->start)) {
        period->end = period->start + MICROSECOND;
    } else if (!parse_date(text, period)) {
        return fail(
            fault,
            "\"%.64s\" is not a time; write an age (90s, 15min, 2h, 7d), a date (2026-03-01), "
            "or 2026-03-01T09:30:00Z",
            text);
    }
    /* 0 would mean no bound. */
    period->start = period->start < 1 ? 1 : period->start;
    period->end = period->end < 1 ? 1 : period->end;
    return 0;
}

int time_parse(const char *text, int64_t *nanoseconds, struct fault *fault)
{
    struct period period;

    if (parse_period(text, &period, fault) < 0)
        return -1;
    *nanoseconds = period.start;
    return 0;
}

static const char *name_of(const char *field, int number)
{
    if (equal(field, "kind"))
        return protobuf_c_enum_descriptor_get_value(&portero__record__kind__descriptor, number)
                   ? record_kind_name(number)
                   : NULL;
    if (equal(field, "via"))
        return number <= VIA(WITNESS) ? record_via_name(number) : NULL;
    return number <= OUTCOME_INVALID ? outcome_name(number) : NULL;
}

static int set_choice(struct query *query, const char *field, const char *value,
                      struct fault *fault)
{
    AUTO_BUF struct buf choices = BUF(KIB);
    const char *name;
    int number = 1;

    if (equal(field, "outcome") && (query->outcome = outcome_from_name(value)))
        return 0;
    for (; (name = name_of(field, number)) && !equal(name, value); number++)
        buf_format(&choices, "%s%s", number > 1 ? ", " : "", name);
    if (!name)
        return fail(fault, "there is no %s \"%.64s\"; choose from %s", field, value,
                    buf_text(&choices));
    if (equal(field, "kind"))
        query->kind = number;
    else
        query->via = number;
    return 0;
}

bool hash_start_parse(struct hash_start *start, const char *text)
{
    text += starts_with(text, "sha256:") ? strlen("sha256:") : 0;
    size_t digits = strspn(text, "0123456789abcdefABCDEF");

    if (digits < LEAST_HASH_DIGITS || digits > 2 * sizeof(start->bytes) ||
        (text[digits] && !(digits == 2 * sizeof(start->bytes) && isspace((uint8_t)text[digits]))))
        return false;
    AUTO_FREE char *even = xformat("%.*s0", (int)digits, text);
    *start = (struct hash_start){.digits = digits};
    return sodium_hex2bin(start->bytes, SHA256_SIZE, even, digits + digits % 2, NULL, NULL, NULL) ==
           0;
}

static int set_uid(struct query *query, const char *value, struct fault *fault)
{
    uint64_t uid;

    if (!text_to_number(value, UINT32_MAX, &uid))
        return fail(fault, "uid takes a user's number, as `id -u` prints it, not \"%.64s\"", value);
    query->by_uid = true;
    query->uid = (uint32_t)uid;
    return 0;
}

void query_free(struct query *query)
{
    list_free(&query->targets);
}

int query_set(struct query *query, const char *name, const char *value, struct fault *fault)
{
    const struct {
        const char *name, **text;
        uint64_t *number;
    } plain[] = {
        {"run", &query->run, NULL},       {"agent", &query->agent, NULL},
        {"tool", &query->tool, NULL},     {"arg", &query->arg, NULL},
        {"source", &query->source, NULL}, {"ref", NULL, &query->ref},
        {"after", NULL, &query->after},   {"limit", NULL, &query->limit},
    };

    for (size_t i = 0; i < COUNT(plain); i++) {
        if (!equal(name, plain[i].name))
            continue;
        if (plain[i].text)
            *plain[i].text = value;
        else if (!text_to_number(value, INT64_MAX, plain[i].number))
            return fail(fault, "%s takes a whole number, not \"%.64s\"", name, value);
        return 0;
    }
    if (equal(name, "outcome") || equal(name, "kind") || equal(name, "via"))
        return set_choice(query, name, value, fault);
    if (equal(name, "target"))
        return query_set_target(query, value, NULL, fault);
    if (equal(name, "uid"))
        return set_uid(query, value, fault);
    if (equal(name, "sha256"))
        return hash_start_parse(&query->sha256, value)
                   ? 0
                   : fail(fault,
                          "\"%.80s\" is not a SHA-256; give %d to 64 hexadecimal digits of what "
                          "`sha256sum FILE` prints",
                          value, LEAST_HASH_DIGITS);
    if (equal(name, "since"))
        return time_parse(value, &query->since_ns, fault);
    if (equal(name, "until")) {
        struct period period;
        if (parse_period(value, &period, fault) < 0)
            return -1;
        query->until_ns = period.end;
        return 0;
    }
    query->refused |= equal(name, "refused");
    return equal(name, "refused") ? 0 : fail(fault, "there is no filter \"%.64s\"", name);
}
