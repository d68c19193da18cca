#include "broker/workers/content/style.h"

#include <stdio.h>
#include <strings.h>

#include "broker/workers/content/decode.h"

enum {
    MAX_RULES = 512,
    MAX_DECLARATIONS = 2048, /* bytes in one rule */
    OFF_THE_PAGE = -500,
    SAME_COLOUR = 48, /* the sum of the differences in red, green and blue */
};

struct style_rule {
    char *selector, *declarations;
};

static int32_t functional_colour(const char *text)
{
    double parts[4] = {0, 0, 0, 1};
    const char *at = strchr(text, '(');

    for (size_t i = 0; at && i < COUNT(parts) && *at && *at != ')'; i++) {
        char *end;
        parts[i] = strtod(at + 1, &end);
        if (!(parts[i] >= 0 && parts[i] <= 360))
            return COLOUR_UNKNOWN;
        at = end + strspn(end, "% ");
        at -= is_digit((uint8_t)*at);
    }
    if (parts[3] <= 0.05)
        return COLOUR_CLEAR;
    if ((*text | 0x20) == 'h')
        return parts[2] >= 97 ? COLOUR_WHITE : parts[2] <= 3 ? 0 : COLOUR_UNKNOWN;
    return ((int32_t)parts[0] & 0xff) << 16 | ((int32_t)parts[1] & 0xff) << 8 |
           ((int32_t)parts[2] & 0xff);
}

int32_t style_colour(const char *text)
{
    static const struct {
        const char *name;
        int32_t colour;
    } named[] = {
        {"whitesmoke", 0xf5f5f5}, {"white", COLOUR_WHITE},  {"snow", 0xfffafa},
        {"ivory", 0xfffff0},      {"ghostwhite", 0xf8f8ff}, {"black", 0},
        {"red", 0xff0000},        {"blue", 0xff},           {"green", 0x8000},
        {"gray", 0x808080},       {"grey", 0x808080},       {"transparent", COLOUR_CLEAR},
    };
    for (size_t i = 0; i < COUNT(named); i++)
        if (strncasecmp(text, named[i].name, strlen(named[i].name)) == 0)
            return named[i].colour;
    if (strncasecmp(text, "rgb", 3) == 0 || strncasecmp(text, "hsl", 3) == 0)
        return functional_colour(text);
    if (*text != '#')
        return COLOUR_UNKNOWN;

    const uint8_t *digits = (const uint8_t *)text + 1;
    int32_t full = decode_hex_digits(digits, 6), brief = decode_hex_digits(digits, 3);
    if (full >= 0)
        return decode_hex_digits(digits + 6, 2) == 0 ? COLOUR_CLEAR : full;
    return brief < 0 ? COLOUR_UNKNOWN
                     : ((brief & 0xf00) << 8 | (brief & 0xf0) << 4 | (brief & 0xf)) * 0x11;
}

/* Roughly in pixels; large if it is no number. */
static double pixels(const char *value)
{
    char *unit;
    double number = strtod(value, &unit);
    if (unit == value)
        return 1000;
    if (starts_with(unit, "em") || starts_with(unit, "rem") || *unit == 'v')
        return number * 16;
    return *unit == '%' ? number * 0.16 : number;
}

static bool shrinks(const char *name, const char *value)
{
    if (equal(name, "opacity"))
        return pixels(value) <= 0.05;
    if (ends_with(name, "left") || ends_with(name, "top") || ends_with(name, "right") ||
        equal(name, "text-indent"))
        return pixels(value) <= OFF_THE_PAGE;
    return equal(name, "transform") && starts_with(value, "scale(0)");
}

static bool removes(const char *name, const char *value)
{
    return (equal(name, "display") && starts_with(value, "none")) ||
           (equal(name, "visibility") && is_one_of((uint8_t)*value, "hc")) ||
           (equal(name, "clip") && starts_with(value, "rect(")) ||
           (equal(name, "clip-path") && starts_with(value, "inset(")) ||
           (equal(name, "mso-hide") && starts_with(value, "all"));
}

void style_apply(struct style *style, const char *declarations)
{
    AUTO_FREE char *copy = xstrndup(declarations, MAX_DECLARATIONS);
    bool flat = false, clipped = false;
    char *rest = copy, *end = copy;

    for (const char *c = copy; *c; c++)
        if (!is_blank((uint8_t)*c) || (end > copy && is_digit((uint8_t)end[-1])))
            *end++ = (char)(is_letter((uint8_t)*c) ? *c | 0x20 : *c);
    *end = 0;

    for (char *value; (value = strsep(&rest, ";"));) {
        const char *name = strsep(&value, ":");
        if (!value)
            continue;
        if (equal(name, "color"))
            style->colour = style_colour(value);
        else if (equal(name, "background") || equal(name, "background-color") ||
                 equal(name, "background-image"))
            style->background =
                style_colour(value) == COLOUR_CLEAR ? style->background : style_colour(value);
        else if (equal(name, "font-size") || equal(name, "font"))
            style->tiny_font = pixels(value) <= 3;
        flat |= (ends_with(name, "height") || ends_with(name, "width")) && pixels(value) <= 1 &&
                !starts_with(name, "line") && !starts_with(name, "min") &&
                !starts_with(name, "border");
        clipped |= starts_with(name, "overflow") && starts_with(value, "hidden");
        style->hiding |= shrinks(name, value) ? HIDDEN_TINY : 0;
        style->hiding |= removes(name, value) ? HIDDEN_UNDISPLAYED : 0;
    }
    style->hiding |= flat && clipped ? HIDDEN_UNDISPLAYED : 0;
}

unsigned style_hiding(const struct style *style)
{
    int distance = 0;
    for (int shift = 0; shift < 24; shift += 8)
        distance += abs((int)((uint32_t)style->colour >> shift & 0xff) -
                        (int)((uint32_t)style->background >> shift & 0xff));
    bool blends = style->colour == COLOUR_CLEAR ||
                  (style->colour >= 0 && style->background >= 0 && distance <= SAME_COLOUR);
    return style->hiding | (blends ? HIDDEN_CAMOUFLAGE : 0) | (style->tiny_font ? HIDDEN_TINY : 0);
}

static void add_rule(struct sheet *sheet, char *selectors, const char *declarations)
{
    struct style before = {.colour = 1, .background = 2}, after = before;

    style_apply(&after, declarations);
    if (after.colour == before.colour && after.background == before.background &&
        !after.tiny_font && !after.hiding)
        return;
    for (char *selector; sheet->count < MAX_RULES && (selector = strsep(&selectors, ","));) {
        char *end = selector + strlen(selector), *start;
        while (end > selector && is_blank((uint8_t)end[-1]))
            end--;
        for (start = end; start > selector && !is_one_of((uint8_t)start[-1], " \t\r\n>/");)
            if (is_one_of((uint8_t) * --start, ".#"))
                break;
        *APPEND(sheet->rules, sheet->count) = (struct style_rule){
            xstrndup(start, (size_t)(end - start)), xstrndup(declarations, MAX_DECLARATIONS)};
    }
}

void sheet_add(struct sheet *sheet, const char *css)
{
    AUTO_FREE char *copy = xstrdup(css);

    for (char *rest = copy, *rule; (rule = strsep(&rest, "}"));) {
        char *open = strrchr(rule, '{');
        if (!open)
            continue;
        *open = 0;
        char *outer = strrchr(rule, '{');
        add_rule(sheet, outer ? outer + 1 : rule, open + 1);
    }
}

void sheet_apply(const struct sheet *sheet, const char *prefix, const char *names,
                 struct style *style)
{
    char selector[128];

    for (size_t length; sheet->count && *names; names += length + (names[length] != 0)) {
        length = strcspn(names, " \t\r\n");
        snprintf(selector, sizeof(selector), "%s%.*s", prefix, (int)length, names);
        for (size_t i = 0; length && i < sheet->count; i++)
            if (equal(sheet->rules[i].selector, selector))
                style_apply(style, sheet->rules[i].declarations);
    }
}

void sheet_free(struct sheet *sheet)
{
    for (size_t i = 0; i < sheet->count; i++) {
        free(sheet->rules[i].selector);
        free(sheet->rules[i].declarations);
    }
    free(sheet->rules);
}
