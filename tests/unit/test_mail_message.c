/* No field of a mail can change its structure. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "broker/workers/mail/message.h"
#include "proto/wire.h"

static Portero__Mail sample(const struct list *to)
{
    Portero__Mail mail = PORTERO__MAIL__INIT;

    mail.from = "agent@example.com";
    mail.to = to->items;
    mail.n_to = to->count;
    mail.subject = "Hello";
    mail.body = wire_bytes("one\r\ntwo");
    mail.id = "id";
    mail.time_ns = 86400LL * 1000000000;
    return mail;
}

static void test_a_simple_mail_stays_readable(void **state UNUSED)
{
    AUTO_LIST struct list to = {0};
    AUTO_BUF struct buf out = BUF(MESSAGE_MAX_SIZE);

    list_add(&to, "a@example.com");
    list_add(&to, "b@example.com");
    Portero__Mail message = sample(&to);
    assert_null(mail_fields_problem(&message));
    message_write(&message, "\n", &out);
    assert_string_equal(buf_text(&out), "Date: Fri, 02 Jan 1970 00:00:00 +0000\n"
                                        "From: agent@example.com\n"
                                        "To: a@example.com,\n b@example.com\n"
                                        "Subject: Hello\n"
                                        "Message-ID: <id@example.com>\n"
                                        "MIME-Version: 1.0\n"
                                        "Content-Type: text/plain; charset=utf-8\n"
                                        "Content-Transfer-Encoding: 7bit\n"
                                        "\none\ntwo\n");
}

static void test_what_could_add_a_header_or_recipient_is_refused(void **state UNUSED)
{
    static const char *const addresses[] = {
        "a@example.com\r\nBcc: b@example.com",
        "a@example.com,b@example.com",
        "a@b@example.com",
        "a@example.com> NOTIFY=NEVER",
        "@example.com",
        "a@",
        "",
        "=?utf-8?q?x?=@example.com",
    };
    static const char *const subjects[] = {"a\nBcc: b@example.com", "a\rb", "\xff"};

    for (size_t i = 0; i < COUNT(addresses); i++) {
        AUTO_LIST struct list to = {0};
        list_add(&to, addresses[i]);
        Portero__Mail message = sample(&to);
        assert_non_null(mail_fields_problem(&message));
    }
    AUTO_LIST struct list to = {0};
    list_add(&to, "a@example.com");
    Portero__Mail message = sample(&to);
    assert_null(mail_fields_problem(&message));
    for (size_t i = 0; i < COUNT(subjects); i++) {
        message.subject = (char *)subjects[i];
        assert_non_null(mail_fields_problem(&message));
    }
}

static size_t next_random(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return *seed >> 8;
}

static void add_random(struct buf *out, uint32_t *seed, const char *const *pieces, size_t count)
{
    for (size_t left = next_random(seed) % 300; left > 0; left--)
        buf_add_text(out, pieces[next_random(seed) % count]);
}

static void assert_well_formed(const char *text)
{
    size_t headers = 0;
    bool in_body = false;

    for (const char *end; *text; text = end + 2) {
        end = strstr(text, "\r\n");
        assert_non_null(end);
        assert_true(end - text <= 998 && *text != '.');
        for (const char *at = text; at < end; at++)
            assert_true((*at >= ' ' && *at <= '~') || *at == '\t');
        in_body |= end == text;
        headers += !in_body && *text != ' ';
    }
    assert_int_equal(headers, 8);
}

static void test_any_text_gives_eight_headers_and_clean_lines(void **state UNUSED)
{
    static const char *const pieces[] = {"a", " ",  ".",  "=?",        "Bcc:",  "\t",  "ñ",
                                         "😀", "\n", "\r", "\r\n.\r\n", "\n.\n", "\x1b"};
    AUTO_LIST struct list to = {0};
    uint32_t seed = 7;

    list_add(&to, "a@example.com");
    for (size_t round = 0; round < 1000; round++) {
        AUTO_BUF struct buf subject = BUF(MIB), body = BUF(MIB), out = BUF(MESSAGE_MAX_SIZE);
        add_random(&subject, &seed, pieces, 1 + round % 8);
        add_random(&body, &seed, pieces, 1 + round % COUNT(pieces));
        Portero__Mail message = sample(&to);
        message.subject = (char *)buf_text(&subject);
        message.body = (ProtobufCBinaryData){body.length, body.data};
        assert_null(mail_fields_problem(&message));
        message_write(&message, "\r\n", &out);
        assert_well_formed(buf_text(&out));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_simple_mail_stays_readable),
        cmocka_unit_test(test_what_could_add_a_header_or_recipient_is_refused),
        cmocka_unit_test(test_any_text_gives_eight_headers_and_clean_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
