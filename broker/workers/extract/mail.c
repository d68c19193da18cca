/* Mail and mbox files, through GMime: the headers of each part, and then its content. */
#include <gmime/gmime.h>

#include "broker/workers/extract/document.h"

static void read_entity(struct document *document, GMimeObject *entity);

static void write_headers(struct document *document, GMimeObject *entity)
{
    GMimeHeaderList *headers = g_mime_object_get_header_list(entity);

    for (int i = 0; i < g_mime_header_list_get_count(headers); i++) {
        GMimeHeader *header = g_mime_header_list_get_header_at(headers, i);
        const char *name = g_mime_header_get_name(header), *value = g_mime_header_get_value(header);
        /* It no longer holds, and the analysis would decode the text a second time. */
        if (!value || g_ascii_strcasecmp(name, "Content-Transfer-Encoding") == 0)
            continue;
        g_autofree char *line = g_strdup_printf("%s: %s", name, value);
        document_write_line(document, VEIL_NONE, line);
    }
}

static void read_message(struct document *document, GMimeMessage *message)
{
    if (!message)
        return;
    write_headers(document, GMIME_OBJECT(message));
    if (g_mime_message_get_mime_part(message))
        read_entity(document, g_mime_message_get_mime_part(message));
}

static void read_multipart(struct document *document, GMimeMultipart *multipart)
{
    document_write_line(document, VEIL_NONE, g_mime_multipart_get_prologue(multipart));
    for (int i = 0; i < g_mime_multipart_get_count(multipart); i++)
        read_entity(document, g_mime_multipart_get_part(multipart, i));
    document_write_line(document, VEIL_NONE, g_mime_multipart_get_epilogue(multipart));
}

static void read_part(struct document *document, GMimePart *part)
{
    GMimeDataWrapper *content = g_mime_part_get_content(part);
    AUTO_OBJECT GMimeStream *decoded = g_mime_stream_mem_new();
    g_autofree char *media_type =
        g_mime_content_type_encode(g_mime_object_get_content_type(GMIME_OBJECT(part)), NULL);

    if (content && g_mime_data_wrapper_write_to_stream(content, decoded) < 0)
        document_fail(document, NOT_EXAMINED_DAMAGED);
    const GByteArray *bytes = g_mime_stream_mem_get_byte_array(GMIME_STREAM_MEM(decoded));
    /* A logo in a signature does not make a mail unexamined. */
    if (format_of(bytes->data, bytes->len) == FORMAT_IMAGE && g_mime_part_get_content_id(part) &&
        !g_mime_part_is_attachment(part))
        return;
    if (bytes->len && document_expand(document, bytes->len))
        document_examine(document, g_strstrip(media_type), bytes->data, bytes->len);
    document_write_text(document, VEIL_NONE, "\n\n");
}

static void read_entity(struct document *document, GMimeObject *entity)
{
    if (!document_descend(document))
        return;
    write_headers(document, entity);
    document_write_text(document, VEIL_NONE, "\n");
    if (GMIME_IS_MULTIPART_ENCRYPTED(entity) || GMIME_IS_APPLICATION_PKCS7_MIME(entity))
        document_fail(document, NOT_EXAMINED_ENCRYPTED);
    if (GMIME_IS_MULTIPART(entity))
        read_multipart(document, GMIME_MULTIPART(entity));
    else if (GMIME_IS_MESSAGE_PART(entity))
        read_message(document, g_mime_message_part_get_message(GMIME_MESSAGE_PART(entity)));
    else if (GMIME_IS_PART(entity))
        read_part(document, GMIME_PART(entity));
    document->depth--;
}

void mime_read(struct document *document, const void *bytes, size_t length)
{
    const char *text = bytes;
    size_t start = 0;

    /* Past a byte order mark and blank lines, to the header that told the format. */
    while (start < length && !g_ascii_isgraph(text[start]))
        start++;
    AUTO_OBJECT GMimeStream *stream =
        g_mime_stream_mem_new_with_buffer(text + start, length - start);
    AUTO_OBJECT GMimeParser *parser = g_mime_parser_new_with_stream(stream);

    if (g_strstr_len(text + start, (gssize)MIN(length - start, strlen("From ")), "From "))
        g_mime_parser_set_format(parser, GMIME_FORMAT_MBOX);
    do {
        AUTO_OBJECT GMimeMessage *message = g_mime_parser_construct_message(parser, NULL);
        if (!message) {
            document_fail(document, NOT_EXAMINED_DAMAGED);
            return;
        }
        read_message(document, message);
    } while (g_mime_parser_get_format(parser) == GMIME_FORMAT_MBOX && !g_mime_parser_eos(parser) &&
             !document->is_full);
}
