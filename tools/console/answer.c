/* Writing the API's answers. */
#include <stdarg.h>
#include <stdio.h>

#include "proto/text.h"
#include "proto/wire.h"
#include "tools/console/serve.h"

enum status answer_error(struct buf *json, enum status status, const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    buf_free(json);
    buf_add_byte(json, '{');
    answer_text(json, "error", text);
    buf_add_byte(json, '}');
    return status;
}

void answer_send(int socket, enum status status, struct buf *json)
{
    Portero__ConsoleAnswer answer = PORTERO__CONSOLE_ANSWER__INIT;

    if (json->failed)
        status = answer_error(json, STATUS_FAULT, "the answer is over %zu MiB; ask for less",
                              json->limit / MIB);
    answer.status = status;
    answer.json = (ProtobufCBinaryData){json->length, json->data};
    if (wire_send(socket, &answer.base, NULL, 0) < 0)
        die("cannot send the answer: %s", strerror(errno));
}

void answer_comma(struct buf *json)
{
    if (json->length && !strchr("[{", json->data[json->length - 1]))
        buf_add_byte(json, ',');
}

void answer_text(struct buf *json, const char *name, const char *text)
{
    answer_comma(json);
    buf_format(json, "\"%s\":", name);
    text_json(json, text, strlen(text));
}
