/* PDF, through Poppler: each page's text, notes, links and fields, then what the file carries. */
#include <poppler.h>

#include "broker/workers/extract/document.h"

static enum veil veil_of(const PopplerTextAttributes *look)
{
    const PopplerColor *colour = &look->color;

    if (is_white((unsigned)(colour->red >> 8 << 16 | colour->green >> 8 << 8 | colour->blue >> 8)))
        return VEIL_WHITE;
    return look->font_size <= TINY_POINTS ? VEIL_TINY : VEIL_NONE;
}

/* Returns whether the page has any. */
static bool write_text(struct document *document, PopplerPage *page)
{
    g_autofree char *raw = poppler_page_get_text(page);
    g_autofree char *text = g_utf8_make_valid(raw ? raw : "", -1);
    GList *looks = poppler_page_get_text_attributes(page);
    const char *at = text;
    int index = 0;

    for (const GList *item = looks; item; item = item->next) {
        const PopplerTextAttributes *look = item->data;
        const char *from = at;
        for (; *at && index <= look->end_index; index++)
            at = g_utf8_next_char(at);
        document_write(document, veil_of(look), from, (size_t)(at - from));
    }
    poppler_page_free_text_attributes(looks);
    document_write_text(document, VEIL_NONE, at);
    document_write_text(document, VEIL_NONE, "\n\n");
    return text[strspn(text, " \n")] != 0;
}

static void write_taken(struct document *document, enum veil veil, char *text)
{
    document_write_line(document, veil, text);
    g_free(text);
}

static gboolean collect(const gchar *bytes, gsize count, gpointer content, GError **error)
{
    if (buf_add(content, bytes, count))
        return TRUE;
    g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_NOSPC, "too large");
    return FALSE;
}

static void read_attachment(struct document *document, PopplerAttachment *attachment)
{
    AUTO_BUF struct buf content = BUF(DOCUMENT_MAX_SIZE);

    if (!attachment || !poppler_attachment_save_to_callback(attachment, collect, &content, NULL))
        document_fail(document, content.failed ? NOT_EXAMINED_TOO_LARGE : NOT_EXAMINED_DAMAGED);
    else if (document_expand(document, content.length))
        document_examine(document, "", buf_text(&content), content.length);
    document_write_text(document, VEIL_NONE, "\n\n");
}

static void write_annotations(struct document *document, PopplerPage *page)
{
    GList *notes = poppler_page_get_annot_mapping(page);
    GList *links = poppler_page_get_link_mapping(page);
    GList *fields = poppler_page_get_form_field_mapping(page);

    for (const GList *item = notes; item; item = item->next) {
        PopplerAnnot *note = ((PopplerAnnotMapping *)item->data)->annot;
        write_taken(document, VEIL_COMMENT, poppler_annot_get_contents(note));
        if (!POPPLER_IS_ANNOT_FILE_ATTACHMENT(note))
            continue;
        AUTO_OBJECT PopplerAttachment *attachment =
            poppler_annot_file_attachment_get_attachment(POPPLER_ANNOT_FILE_ATTACHMENT(note));
        read_attachment(document, attachment);
    }
    for (const GList *item = links; item; item = item->next) {
        const PopplerAction *action = ((PopplerLinkMapping *)item->data)->action;
        if (action && action->type == POPPLER_ACTION_URI)
            document_write_line(document, VEIL_PROPERTY, action->uri.uri);
    }
    for (const GList *item = fields; item; item = item->next) {
        PopplerFormField *field = ((PopplerFormFieldMapping *)item->data)->field;
        if (poppler_form_field_get_field_type(field) == POPPLER_FORM_FIELD_TEXT)
            write_taken(document, VEIL_NONE, poppler_form_field_text_get_text(field));
    }
    poppler_page_free_annot_mapping(notes);
    poppler_page_free_link_mapping(links);
    poppler_page_free_form_field_mapping(fields);
}

/* Returns whether it has text. */
static bool read_page(struct document *document, PopplerDocument *pdf, int number)
{
    AUTO_OBJECT PopplerPage *page = poppler_document_get_page(pdf, number);

    if (!page) {
        document_fail(document, NOT_EXAMINED_DAMAGED);
        return false;
    }
    bool has_text = write_text(document, page);
    write_annotations(document, page);
    document_flush(document);
    GList *images = has_text ? NULL : poppler_page_get_image_mapping(page);
    if (images)
        document_fail(document, NOT_EXAMINED_IMAGE_ONLY);
    poppler_page_free_image_mapping(images);
    return has_text;
}

void pdf_read(struct document *document, const void *bytes, size_t length)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) content = g_bytes_new_static(bytes, length);
    AUTO_OBJECT PopplerDocument *pdf = poppler_document_new_from_bytes(content, NULL, &error);
    bool has_text = false;

    if (!pdf) {
        document_fail(document, g_error_matches(error, POPPLER_ERROR, POPPLER_ERROR_ENCRYPTED)
                                    ? NOT_EXAMINED_ENCRYPTED
                                    : NOT_EXAMINED_DAMAGED);
        return;
    }
    for (int i = 0; i < poppler_document_get_n_pages(pdf) && !document->is_full; i++)
        has_text |= read_page(document, pdf, i);
    if (!has_text)
        document_fail(document, NOT_EXAMINED_IMAGE_ONLY);
    write_taken(document, VEIL_PROPERTY, poppler_document_get_title(pdf));
    write_taken(document, VEIL_PROPERTY, poppler_document_get_author(pdf));
    write_taken(document, VEIL_PROPERTY, poppler_document_get_subject(pdf));
    write_taken(document, VEIL_PROPERTY, poppler_document_get_keywords(pdf));

    GList *attachments = poppler_document_get_attachments(pdf);
    for (const GList *item = attachments; item && !document->is_full; item = item->next)
        read_attachment(document, item->data);
    g_list_free_full(attachments, g_object_unref);
}
