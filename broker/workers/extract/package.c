#include "broker/workers/extract/package.h"

#include <expat.h>

enum {
    CHUNK = 32 * 1024
};

bool is_among(const char *word, const char *words)
{
    size_t length = strlen(word);

    for (const char *at = words; length && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

enum veil look_veil(unsigned look)
{
    if ((look & (LOOK_WHITE | LOOK_SHADED)) == LOOK_WHITE)
        return VEIL_WHITE;
    return look & LOOK_TINY       ? VEIL_TINY
           : look & LOOK_HIDDEN   ? VEIL_HIDDEN
           : look & LOOK_COMMENT  ? VEIL_COMMENT
           : look & LOOK_PROPERTY ? VEIL_PROPERTY
                                  : VEIL_NONE;
}

void look_set(unsigned *look, enum look bit, bool on)
{
    *look = on ? *look | bit : *look & ~(unsigned)bit;
}

static bool parse_colour(const char *colour, unsigned *rgb)
{
    char *end;

    colour += *colour == '#';
    *rgb = (unsigned)strtoul(colour, &end, 16);
    return end - colour >= 6;
}

void look_set_colour(unsigned *look, const char *colour)
{
    unsigned rgb;
    if (*colour)
        look_set(look, LOOK_WHITE, parse_colour(colour, &rgb) && is_white(rgb));
}

void look_set_background(unsigned *look, const char *colour)
{
    unsigned rgb;
    if (parse_colour(colour, &rgb))
        look_set(look, LOOK_SHADED, !is_white(rgb));
}

void look_set_size(unsigned *look, double points)
{
    if (points > 0)
        look_set(look, LOOK_TINY, points <= TINY_POINTS);
}

void style_begin(struct package *package, const char *name)
{
    g_free(package->style_name);
    package->style_name = g_strdup(name);
}

void style_end(struct package *package)
{
    if (package->style_name)
        g_hash_table_insert(package->styles, g_steal_pointer(&package->style_name),
                            g_memdup2(package_look(package, 0), sizeof(unsigned)));
}

unsigned style_look(const struct package *package, const char *name)
{
    const unsigned *look = g_hash_table_lookup(package->styles, name);
    return look ? *look : 0;
}

unsigned *package_look(struct package *package, size_t up)
{
    return &package->looks[MIN(package->depth - MIN(up, package->depth), MAX_XML_DEPTH - 1)];
}

static const char *local_name(const char *name)
{
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *package_attribute(const struct package *package, const char *name)
{
    for (const char **pair = package->attributes; *pair; pair += 2)
        if (equal(local_name(pair[0]), name))
            return pair[1];
    return "";
}

bool package_attribute_is(const struct package *package, const char *name, const char *words)
{
    return is_among(package_attribute(package, name), words);
}

void package_write(struct package *package, const char *text)
{
    document_write_text(package->document, look_veil(*package_look(package, 0)), text);
}

void package_write_property(struct package *package, const char *attribute)
{
    const char *value = package_attribute(package, attribute);

    if (!*value)
        return;
    document_write_text(package->document, VEIL_PROPERTY, value);
    document_write_text(package->document, VEIL_NONE, " ");
}

static void on_open(void *data, const char *name, const char **attributes)
{
    struct package *package = data;
    unsigned inherited = *package_look(package, 0);

    package->depth++; /* past the limit, elements share the last look, and no text is lost */
    *package_look(package, 0) = inherited;
    package->attributes = attributes;
    if (package->reader->open)
        package->reader->open(package, local_name(name));
}

static void on_close(void *data, const char *name)
{
    struct package *package = data;

    if (package->reader->close)
        package->reader->close(package, local_name(name));
    package->depth--;
}

static void on_text(void *data, const char *text, int length)
{
    struct package *package = data;
    unsigned look = *package_look(package, 0);

    if (look & LOOK_TEXT && package->reader->text)
        package->reader->text(package, text, (size_t)length);
    else if (look & LOOK_TEXT)
        document_write(package->document, look_veil(look), text, (size_t)length);
}

static bool package_has(const struct package *package, const char *part)
{
    return zip_name_locate(package->zip, part, 0) >= 0;
}

/* Gives `take` the part's bytes, and then none. The sizes that the file states are not used. */
static void inflate_part(struct package *package, const char *part,
                         bool (*take)(void *taker, const char *bytes, size_t count), void *taker)
{
    zip_file_t *file = zip_fopen(package->zip, part, 0);
    g_autofree char *chunk = g_malloc(CHUNK);

    if (!file) {
        bool is_locked = zip_error_code_zip(zip_get_error(package->zip)) == ZIP_ER_NOPASSWD;
        document_fail(package->document, is_locked ? NOT_EXAMINED_ENCRYPTED : NOT_EXAMINED_DAMAGED);
        return;
    }
    for (zip_int64_t count = 1; count > 0 && document_expand(package->document, (size_t)count);)
        if ((count = zip_fread(file, chunk, CHUNK)) < 0 || !take(taker, chunk, (size_t)count)) {
            document_fail(package->document, NOT_EXAMINED_DAMAGED);
            break;
        }
    zip_fclose(file);
}

static bool parse(void *parser, const char *bytes, size_t count)
{
    return XML_Parse(parser, bytes, (int)count, count == 0) == XML_STATUS_OK;
}

void package_read(struct package *package, const char *part, const struct part_reader *reader,
                  unsigned look)
{
    zip_stat_t entry;

    /* LibreOffice leaves empty parts behind. */
    if (package->document->is_full || zip_stat(package->zip, part, 0, &entry) < 0 || !entry.size ||
        !g_hash_table_add(package->parts_read, g_strdup(part)))
        return;
    XML_Parser parser = XML_ParserCreate(NULL);
    if (!parser)
        die("out of memory");
    package->reader = reader;
    package->depth = 0;
    package->looks[0] = look;
    XML_SetUserData(parser, package);
    XML_SetElementHandler(parser, on_open, on_close);
    XML_SetCharacterDataHandler(parser, on_text);
    inflate_part(package, part, parse, parser);
    XML_ParserFree(parser);
    document_flush(package->document);
}

static bool collect(void *content, const char *bytes, size_t count)
{
    buf_add(content, bytes, count);
    return true;
}

void package_read_embedded(struct package *package, const char *part)
{
    AUTO_BUF struct buf content = BUF(DOCUMENT_MAX_SIZE);

    inflate_part(package, part, collect, &content);
    if (content.failed)
        document_fail(package->document, NOT_EXAMINED_TOO_LARGE);
    else
        document_examine(package->document, "", buf_text(&content), content.length);
    document_write_text(package->document, VEIL_NONE, "\n\n");
}

static void end_property(struct package *package, const char *name UNUSED)
{
    if (package->document->veil)
        document_write_text(package->document, VEIL_NONE, "\n");
}

const struct part_reader properties_reader = {.close = end_property};

static bool has_part_with(const struct package *package, const char *name)
{
    for (zip_int64_t i = 0; i < zip_get_num_entries(package->zip, 0); i++) {
        const char *part = zip_get_name(package->zip, (zip_uint64_t)i, 0);
        if (part && strstr(part, name))
            return true;
    }
    return false;
}

void office_read(struct document *document, const void *bytes, size_t length)
{
    zip_source_t *source = zip_source_buffer_create(bytes, length, 0, NULL);
    struct package package = {.document = document};
    size_t shown = document->shown;

    if (!source || !(package.zip = zip_open_from_source(source, ZIP_RDONLY, NULL))) {
        zip_source_free(source);
        document_fail(document, NOT_EXAMINED_DAMAGED);
        return;
    }
    package.styles = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    package.parts_read = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (package_has(&package, "[Content_Types].xml") || has_part_with(&package, "word/document") ||
        has_part_with(&package, "xl/worksheets/"))
        ooxml_read(&package);
    else if (package_has(&package, "content.xml") || package_has(&package, "encrypted-package"))
        opendocument_read(&package);
    else
        document_fail(document, NOT_EXAMINED_UNKNOWN_BINARY);
    if (document->shown == shown &&
        (has_part_with(&package, "media/") || has_part_with(&package, "Pictures/")))
        document_fail(document, NOT_EXAMINED_IMAGE_ONLY);
    g_free(package.style_name);
    g_hash_table_unref(package.styles);
    g_hash_table_unref(package.parts_read);
    zip_discard(package.zip);
}
