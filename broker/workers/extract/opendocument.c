/* OpenDocument: texts, sheets and slides share their paragraphs, and their styles. */
#include "broker/workers/extract/package.h"

/* Settings stand directly in the style that they define. */
static void apply_settings(struct package *package)
{
    unsigned *look = package_look(package, 1);
    char *unit;
    double size = g_ascii_strtod(package_attribute(package, "font-size"), &unit);

    look_set_colour(look, package_attribute(package, "color"));
    look_set_background(look, package_attribute(package, "background-color"));
    if (package_attribute_is(package, "fill", "solid"))
        look_set_background(look, package_attribute(package, "fill-color"));
    if (equal(unit, "pt"))
        look_set_size(look, size);
    if (package_attribute_is(package, "display", "none false"))
        *look |= LOOK_HIDDEN;
}

static void open_element(struct package *package, const char *name)
{
    unsigned *look = package_look(package, 0);

    if (ends_with(name, "-properties")) {
        apply_settings(package);
        return;
    }
    *look |= style_look(package, package_attribute(package, "style-name"));
    if (package_attribute_is(package, "display", "none") ||
        package_attribute_is(package, "visibility", "collapse"))
        *look |= LOOK_HIDDEN;

    if (equal(name, "p") || equal(name, "h")) {
        *look |= LOOK_TEXT;
    } else if (is_among(name, "s tab line-break")) {
        package_write(package, equal(name, "s") ? " " : equal(name, "tab") ? "\t" : "\n");
    } else if (is_among(name, "annotation tracked-changes notes")) {
        *look = (*look | LOOK_COMMENT) & ~(unsigned)LOOK_TEXT;
    } else if (is_among(name, "note frame binary-data")) {
        *look &= ~(unsigned)LOOK_TEXT;
    } else if (equal(name, "title") || equal(name, "desc")) {
        *look |= LOOK_TEXT | LOOK_PROPERTY;
    } else if (equal(name, "hidden-text")) {
        document_write_text(package->document, VEIL_HIDDEN,
                            package_attribute(package, "string-value"));
    } else if (equal(name, "a")) {
        package_write_property(package, "href");
    } else if (equal(name, "style")) {
        *look |= style_look(package, package_attribute(package, "parent-style-name"));
        style_begin(package, package_attribute(package, "name"));
    }
}

static void close_element(struct package *package, const char *name)
{
    if (is_among(name, "p h title desc"))
        document_write_text(package->document, VEIL_NONE, "\n");
    else if (equal(name, "style"))
        style_end(package);
}

static void open_manifest_entry(struct package *package, const char *name)
{
    if (equal(name, "encryption-data"))
        *(bool *)package->context = true;
}

void opendocument_read(struct package *package)
{
    static const struct part_reader manifest = {.open = open_manifest_entry},
                                    body = {.open = open_element, .close = close_element};
    bool is_encrypted = false;

    package->context = &is_encrypted;
    package_read(package, "META-INF/manifest.xml", &manifest, 0);
    package->context = NULL;
    if (is_encrypted) {
        document_fail(package->document, NOT_EXAMINED_ENCRYPTED);
        return;
    }
    package_read(package, "styles.xml", &body, 0); /* with the headers and footers */
    package_read(package, "content.xml", &body, 0);
    package_read(package, "meta.xml", &properties_reader, LOOK_TEXT | LOOK_PROPERTY);
    for (zip_int64_t i = 0; i < zip_get_num_entries(package->zip, 0); i++) {
        const char *part = zip_get_name(package->zip, (zip_uint64_t)i, 0);
        if (part && ends_with(part, "/content.xml")) /* an embedded object */
            package_read(package, part, &body, 0);
    }
}
