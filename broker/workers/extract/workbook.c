/* The cells of an XLSX file, a row to a line. A cell names its text and its look by number. */
#include "broker/workers/extract/package.h"

enum {
    MAX_COLUMNS = 16384
};

/* A stretch of a shared string. */
struct run {
    size_t from, length;
    unsigned look;
    bool is_used;
};

struct sheet {
    const char *part;
    unsigned look;
};

struct workbook {
    GArray *fonts, *fills, *formats; /* looks */
    GArray *defining;                /* which of them the styles are now listing */
    GString *text;
    GArray *runs, *strings; /* of each string, the index of its first run */
    GHashTable *parts;      /* of each relationship */
    GArray *sheets;

    bool hidden_columns[MAX_COLUMNS + 1];
    bool is_shared, in_index; /* the cell's value is the index of a shared string */
    GString *index;
};

static unsigned number(const struct package *package, const char *attribute)
{
    return (unsigned)strtoul(package_attribute(package, attribute), NULL, 10);
}

static unsigned item(const GArray *array, size_t index, unsigned otherwise)
{
    return index < array->len ? g_array_index(array, unsigned, index) : otherwise;
}

static void append(GArray *array, unsigned value)
{
    g_array_append_val(array, value);
}

static bool names_white(const struct package *package)
{
    unsigned look = 0;

    look_set_colour(&look, package_attribute(package, "rgb"));
    return look || package_attribute_is(package, "indexed", "1 9") ||
           (package_attribute_is(package, "theme", "0") && !*package_attribute(package, "tint"));
}

static void apply_font(struct package *package, const char *name, unsigned *look)
{
    if (equal(name, "color"))
        look_set(look, LOOK_WHITE, names_white(package));
    else if (equal(name, "sz"))
        look_set_size(look, g_ascii_strtod(package_attribute(package, "val"), NULL));
}

static void open_style(struct package *package, const char *name)
{
    struct workbook *book = package->context;

    if (package->depth == 2)
        book->defining = equal(name, "fonts")     ? book->fonts
                         : equal(name, "fills")   ? book->fills
                         : equal(name, "cellXfs") ? book->formats
                                                  : NULL;
    else if (equal(name, "xf"))
        *package_look(package, 0) = item(book->fonts, number(package, "fontId"), 0) |
                                    item(book->fills, number(package, "fillId"), 0);
    else if (equal(name, "fgColor"))
        look_set(package_look(package, 2), LOOK_SHADED, !names_white(package));
    else
        apply_font(package, name, package_look(package, 1));
}

static void close_style(struct package *package, const char *name UNUSED)
{
    struct workbook *book = package->context;

    if (package->depth == 3 && book->defining)
        append(book->defining, *package_look(package, 0));
}

/* In a shared string, or in one that stands in its cell. */
static void open_rich_text(struct package *package, const char *name)
{
    struct workbook *book = package->context;

    if (equal(name, "si"))
        append(book->strings, book->runs->len);
    else if (equal(name, "t"))
        *package_look(package, 0) |= LOOK_TEXT;
    else if (equal(name, "rPh"))
        *package_look(package, 0) |= LOOK_PROPERTY;
    else
        apply_font(package, name, package_look(package, 2));
}

static void keep_run(struct package *package, const char *text, size_t length)
{
    struct workbook *book = package->context;
    struct run run = {book->text->len, length, *package_look(package, 0), false};

    g_string_append_len(book->text, text, (gssize)length);
    g_array_append_val(book->runs, run);
}

static void write_shared(struct package *package, size_t index)
{
    const struct workbook *book = package->context;
    unsigned end = item(book->strings, index + 1, book->runs->len);

    for (unsigned i = item(book->strings, index, end); i < end; i++) {
        struct run *run = &g_array_index(book->runs, struct run, i);
        run->is_used = true;
        document_write(package->document, look_veil(run->look | *package_look(package, 0)),
                       book->text->str + run->from, run->length);
    }
}

/* No cell shows them, but whoever unpacks the file reads them. */
static void write_unused(struct package *package)
{
    const struct workbook *book = package->context;

    *package_look(package, 0) = LOOK_HIDDEN;
    for (unsigned i = 0; i < book->strings->len; i++) {
        unsigned first = item(book->strings, i, 0);
        if (first < book->runs->len && !g_array_index(book->runs, struct run, first).is_used) {
            write_shared(package, i);
            document_write_text(package->document, VEIL_NONE, "\n");
        }
    }
}

static size_t column_of(const char *reference)
{
    size_t column = 0;

    for (; g_ascii_isupper(*reference) && column <= MAX_COLUMNS; reference++)
        column = column * 26 + (size_t)(*reference - 'A' + 1);
    return column <= MAX_COLUMNS ? column : 0;
}

static void open_cell(struct package *package, const char *name)
{
    struct workbook *book = package->context;
    unsigned *look = package_look(package, 0);

    if (equal(name, "c")) {
        *look |= item(book->formats, number(package, "s"), 0);
        if (book->hidden_columns[column_of(package_attribute(package, "r"))])
            *look |= LOOK_HIDDEN;
        book->is_shared = package_attribute_is(package, "t", "s");
    } else if (equal(name, "v")) {
        *look |= LOOK_TEXT;
        book->in_index = book->is_shared;
        g_string_truncate(book->index, 0);
    } else if (equal(name, "f") || ends_with(name, "Header") || ends_with(name, "Footer")) {
        *look |= LOOK_TEXT | (equal(name, "f") ? LOOK_PROPERTY : 0);
    } else if (equal(name, "row") && package_attribute_is(package, "hidden", "1 true")) {
        *look |= LOOK_HIDDEN;
    } else if (equal(name, "col") && package_attribute_is(package, "hidden", "1 true")) {
        unsigned last = MIN(number(package, "max"), MAX_COLUMNS);
        for (unsigned i = MAX(number(package, "min"), 1); i <= last; i++)
            book->hidden_columns[i] = true;
    } else if (equal(name, "dataValidation")) {
        package_write_property(package, "prompt");
    } else {
        open_rich_text(package, name);
    }
}

static void cell_text(struct package *package, const char *text, size_t length)
{
    struct workbook *book = package->context;

    if (book->in_index)
        g_string_append_len(book->index, text, (gssize)length);
    else
        document_write(package->document, look_veil(*package_look(package, 0)), text, length);
}

static void close_cell(struct package *package, const char *name)
{
    struct workbook *book = package->context;

    if (book->in_index)
        write_shared(package, strtoul(book->index->str, NULL, 10));
    book->in_index = false;
    if (is_among(name, "v is f"))
        package_write(package, "\t");
    else if (equal(name, "row") || ends_with(name, "Header") || ends_with(name, "Footer"))
        document_write_text(package->document, VEIL_NONE, "\n");
}

static void open_relationship(struct package *package, const char *name UNUSED)
{
    struct workbook *book = package->context;
    const char *target = package_attribute(package, "Target");

    g_hash_table_insert(book->parts, g_strdup(package_attribute(package, "Id")),
                        *target == '/' ? g_strdup(target + 1) : g_strconcat("xl/", target, NULL));
}

static void open_sheet_entry(struct package *package, const char *name)
{
    struct workbook *book = package->context;
    char *part = g_hash_table_lookup(book->parts, package_attribute(package, "id"));

    if (!equal(name, "sheet") || !part)
        return;
    struct sheet sheet = {
        part, package_attribute_is(package, "state", "hidden veryHidden") ? LOOK_HIDDEN : 0};
    g_array_append_val(book->sheets, sheet);
    package_write_property(package, "name");
}

void workbook_read(struct package *package)
{
    static const struct part_reader styles = {open_style, close_style, NULL},
                                    strings = {open_rich_text, NULL, keep_run},
                                    relationships = {open_relationship, NULL, NULL},
                                    entries = {open_sheet_entry, NULL, NULL},
                                    cells = {open_cell, close_cell, cell_text};
    g_autofree struct workbook *book = package->context = g_new0(struct workbook, 1);
    g_autoptr(GArray) fonts = book->fonts = g_array_new(FALSE, FALSE, sizeof(unsigned));
    g_autoptr(GArray) fills = book->fills = g_array_new(FALSE, FALSE, sizeof(unsigned));
    g_autoptr(GArray) formats = book->formats = g_array_new(FALSE, FALSE, sizeof(unsigned));
    g_autoptr(GArray) starts = book->strings = g_array_new(FALSE, FALSE, sizeof(unsigned));
    g_autoptr(GArray) runs = book->runs = g_array_new(FALSE, FALSE, sizeof(struct run));
    g_autoptr(GArray) sheets = book->sheets = g_array_new(FALSE, FALSE, sizeof(struct sheet));
    g_autoptr(GString) text = book->text = g_string_new(NULL);
    g_autoptr(GString) index = book->index = g_string_new(NULL);
    g_autoptr(GHashTable) parts = book->parts =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    package_read(package, "xl/styles.xml", &styles, 0);
    package_read(package, "xl/sharedStrings.xml", &strings, 0);
    package_read(package, "xl/_rels/workbook.xml.rels", &relationships, 0);
    package_read(package, "xl/workbook.xml", &entries, 0);
    for (unsigned i = 0; i < sheets->len; i++) {
        const struct sheet *sheet = &g_array_index(sheets, struct sheet, i);
        memset(book->hidden_columns, 0, sizeof(book->hidden_columns));
        document_write_text(package->document, VEIL_NONE, "\n");
        package_read(package, sheet->part, &cells, sheet->look);
    }
    write_unused(package);
    package->context = NULL;
}
