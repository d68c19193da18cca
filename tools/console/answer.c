/* Writing the API's answers. */
#include <stdarg.h>
#include <stdio.h>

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
    json_begin_object(json, NULL);
    json_add_text(json, "error", text);
    json_end_object(json);
    return status;
}

void answer_send(int socket, enum status status, struct buf *json, bool is_download)
{
    Portero__ConsoleAnswer answer = PORTERO__CONSOLE_ANSWER__INIT;

    if (json->failed)
        status = answer_error(json, STATUS_FAULT, "the answer is over %zu MiB; ask for less",
                              json->limit / MIB);
    answer.status = status;
    answer.is_download = is_download && status == STATUS_OK;
    answer.json = (ProtobufCBinaryData){json->length, json->data};
    if (wire_send(socket, &answer.base, NULL, 0) < 0)
        die("cannot send the answer: %s", strerror(errno));
}
