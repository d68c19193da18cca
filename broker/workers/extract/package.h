/* An office file: XML parts in a ZIP file, read as a stream of elements by libzip and Expat. */
#pragma once

#include <glib.h>
#include <zip.h>

#include "broker/workers/extract/document.h"

/* How an element's text is shown. Its children inherit that. */
enum look {
    LOOK_TEXT = 1 << 0, /* its character data is text, and no setting */
    LOOK_PROPERTY = 1 << 1,
    LOOK_COMMENT = 1 << 2,
    LOOK_HIDDEN = 1 << 3,
    LOOK_TINY = 1 << 4,
    LOOK_WHITE = 1 << 5,
    LOOK_SHADED = 1 << 6, /* on a colour, where white shows */
};

enum {
    MAX_XML_DEPTH = 256
};

struct package {
    struct document *document;
    zip_t *zip;
    GHashTable *styles; /* the look of each name */
    char *style_name;   /* of the one being defined */
    GHashTable *parts_read;
    void *context;

    /* Of the part being read. */
    const struct part_reader *reader;
    unsigned looks[MAX_XML_DEPTH];
    size_t depth;
    const char **attributes;
};

/* Names come without their prefix. Any may be NULL; without `text`, text is written as it looks. */
struct part_reader {
    void (*open)(struct package *package, const char *name);
    void (*close)(struct package *package, const char *name);
    void (*text)(struct package *package, const char *text, size_t length);
};

/* A part that is missing, or was read before, is passed over. */
void package_read(struct package *package, const char *part, const struct part_reader *reader,
                  unsigned look);
void package_read_embedded(struct package *package, const char *part);

/* The look of the open element, or of the one `up` levels around it. */
unsigned *package_look(struct package *package, size_t up);
const char *package_attribute(const struct package *package, const char *name); /* "" if none */
bool package_attribute_is(const struct package *package, const char *name, const char *words);
void package_write(struct package *package, const char *text);
void package_write_property(struct package *package, const char *attribute);

void style_begin(struct package *package, const char *name);
void style_end(struct package *package);
unsigned style_look(const struct package *package, const char *name);

enum veil look_veil(unsigned look);
void look_set(unsigned *look, enum look bit, bool on);
/* From hexadecimal digits, with or without "#" or an alpha before them. */
void look_set_colour(unsigned *look, const char *colour);
void look_set_background(unsigned *look, const char *colour);
void look_set_size(unsigned *look, double points);

bool is_among(const char *word, const char *words); /* which blanks separate */

/* Every element's text, a line each. */
extern const struct part_reader properties_reader;

void ooxml_read(struct package *package);
void workbook_read(struct package *package); /* the sheets, for ooxml_read() */
void opendocument_read(struct package *package);
