/* As much of CSS as it takes to tell that text cannot be seen. */
#pragma once

#include "broker/workers/content/mapped_text.h"

enum {
    COLOUR_UNKNOWN = -1,
    COLOUR_CLEAR = -2,
    COLOUR_WHITE = 0xffffff,
};

/* What an element hands down to its children. Colours are 0xRRGGBB. */
struct style {
    int32_t colour, background;
    bool tiny_font;
    unsigned hiding;
};

/* The rules of a page's <style> elements that end in a plain tag, class or id. */
struct sheet {
    struct style_rule *rules;
    size_t count;
};

void sheet_add(struct sheet *sheet, const char *css);
void sheet_free(struct sheet *sheet);

/* `prefix` is "" for a tag, "." for a class and "#" for an id; `names` are separated by blanks. */
void sheet_apply(const struct sheet *sheet, const char *prefix, const char *names,
                 struct style *style);

void style_apply(struct style *style, const char *declarations);
int32_t style_colour(const char *text);
unsigned style_hiding(const struct style *style);
