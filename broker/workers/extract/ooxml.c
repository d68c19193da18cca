/* Office Open XML. Word's text, slides, drawings and comments are all paragraphs of runs, so one
 * reader takes every part but a workbook's cells, whatever the part is called. */
#include "broker/workers/extract/package.h"

/* A setting stands in <rPr>, <pPr> or <tcPr>, and so applies to the element around that. */
static void apply_setting(struct package *package, const char *name)
{
    const char *value = package_attribute(package, "val");
    unsigned *look = package_look(package, 2);

    if (equal(name, "vanish"))
        look_set(look, LOOK_HIDDEN, !is_among(value, "0 false off"));
    else if (equal(name, "color"))
        look_set_colour(look, value);
    else if (equal(name, "sz"))
        look_set_size(look, g_ascii_strtod(value, NULL) / 2);
    else if (equal(name, "shd"))
        look_set_background(look, package_attribute(package, "fill"));
    else if (equal(name, "highlight") && !is_among(value, "none white"))
        *look |= LOOK_SHADED;
    else if (equal(name, "rStyle") || equal(name, "pStyle"))
        *look |= style_look(package, value);
    else if (equal(name, "basedOn"))
        *package_look(package, 1) |= style_look(package, value);
}

static void open_element(struct package *package, const char *name)
{
    unsigned *look = package_look(package, 0);

    if (is_among(name, "t text v")) {
        *look |= LOOK_TEXT;
    } else if (equal(name, "delText")) {
        *look |= LOOK_TEXT | LOOK_COMMENT; /* a tracked change, which is shown in the margin */
    } else if (equal(name, "instrText")) {
        *look |= LOOK_TEXT | LOOK_PROPERTY;
    } else if (equal(name, "tab") && !*package_attribute(package, "pos")) {
        package_write(package, "\t");
    } else if (equal(name, "br") || equal(name, "cr")) {
        package_write(package, "\n");
    } else if (equal(name, "noBreakHyphen")) {
        package_write(package, "-");
    } else if (equal(name, "docPr") || equal(name, "cNvPr")) {
        package_write_property(package, "title");
        package_write_property(package, "descr");
    } else if (equal(name, "fldSimple")) {
        package_write_property(package, "instr");
    } else if (equal(name, "Relationship") &&
               package_attribute_is(package, "TargetMode", "External")) {
        package_write_property(package, "Target");
    } else if (equal(name, "style")) {
        style_begin(package, package_attribute(package, "styleId"));
    } else {
        apply_setting(package, name);
    }
}

static void close_element(struct package *package, const char *name)
{
    if (is_among(name, "p text v"))
        document_write_text(package->document, VEIL_NONE, "\n");
    else if (equal(name, "style"))
        style_end(package);
}

static const struct part_reader runs_reader = {.open = open_element, .close = close_element};

static void read_part(struct package *package, const char *part)
{
    if (strstr(part, "/embeddings/") || ends_with(part, ".html") || ends_with(part, ".htm") ||
        ends_with(part, ".mht") || ends_with(part, ".txt"))
        package_read_embedded(package, part);
    else if (!ends_with(part, ".xml") && !ends_with(part, ".rels"))
        return;
    else if (starts_with(part, "docProps/") || starts_with(part, "customXml/item"))
        package_read(package, part, &properties_reader, LOOK_TEXT | LOOK_PROPERTY);
    else
        package_read(package, part, &runs_reader,
                     strcasestr(part, "comment") || strstr(part, "notesSlide") ? LOOK_COMMENT : 0);
}

void ooxml_read(struct package *package)
{
    package_read(package, "word/styles.xml", &runs_reader, 0);
    package_read(package, "word/document.xml", &runs_reader, 0);
    workbook_read(package);
    for (zip_int64_t i = 0; i < zip_get_num_entries(package->zip, 0); i++) {
        const char *part = zip_get_name(package->zip, (zip_uint64_t)i, 0);
        if (part && !ends_with(part, "/"))
            read_part(package, part);
    }
}
