#include "broker/shared/mail_fields.h"

#include "proto/text.h"

enum {
    MAX_ADDRESS = 254,
    MAX_RECIPIENTS = 100,
    MAX_SUBJECT = 2000,
};

static bool is_address(const char *text)
{
    const char *at = strchr(text, '@');

    for (const char *next = text; *next; next++)
        if (*next <= ' ' || *next > '~' || strchr("\"(),:;<>\\[]", *next))
            return false;
    return at && at != text && at[1] && !strchr(at + 1, '@') && strlen(text) <= MAX_ADDRESS &&
           !strstr(text, "=?");
}

static bool is_one_line(const char *text)
{
    for (const char *next = text; *next; next++)
        if ((uint8_t)*next < ' ' && *next != '\t')
            return false;
    return utf8_valid(text, strlen(text));
}

const char *mail_fields_problem(const Portero__Mail *mail)
{
    if (!is_address(mail->from))
        return "the grant's `from` must be a plain ASCII address";
    if (!mail->n_to || mail->n_to > MAX_RECIPIENTS)
        return "a mail takes 1 to 100 recipients";
    for (size_t i = 0; i < mail->n_to; i++)
        if (!is_address(mail->to[i]))
            return "each recipient must be a plain ASCII address, such as ana@example.com";
    if (!is_one_line(mail->subject) || strlen(mail->subject) > MAX_SUBJECT)
        return "the subject must be one line of UTF-8, of at most 2000 bytes";
    if (mail->body.len > MAIL_MAX_BODY)
        return "the body may be at most 1 MiB";
    if (!utf8_valid(mail->body.data, mail->body.len))
        return "the body must be UTF-8 text; convert it with iconv";
    return NULL;
}
