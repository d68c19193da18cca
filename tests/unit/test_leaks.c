/* The leak rules, and removing a value from a reply. Keys are put together at run time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <zlib.h>

#include "broker/secrets/change.h"
#include "broker/shared/marks.h"
#include "broker/workers/proxy/inbound.h"
#include "broker/workers/proxy/leak_stream.h"
#include "broker/workers/proxy/outbound.h"
#include "proto/io.h"

#define VALUE "made-up/Value+0123456789abcdefghij"

static char folder_path[] = "/tmp/portero-leaks-XXXXXX";
static int folder;
static struct leak_rules *rules;

static void store_value(const char *value)
{
    AUTO_LOCKED struct locked locked = locked_copy(value, strlen(value));
    Portero__Secret settings = PORTERO__SECRET__INIT;
    struct fault fault;

    assert_int_equal(secret_save(folder, "demo", &settings, &locked, &fault), 0);
}

static int set_up(void **state UNUSED)
{
    folder = open(mkdtemp(folder_path), O_RDONLY | O_DIRECTORY);
    store_value(VALUE);
    rules = leak_rules_new(marks_open(folder, false));
    return 0;
}

static int tear_down(void **state UNUSED)
{
    leak_rules_free(rules);
    return unlinkat(folder, SECRETS_FOLDER "/demo", 0) |
           unlinkat(folder, SECRETS_FOLDER, AT_REMOVEDIR) | unlinkat(folder, MARKS_FILE, 0) |
           rmdir(folder_path);
}

static char *key(const char *prefix, int length)
{
    const char *filler = "Q7W2E3R4T5Y6U7I2O3P4A5S6D7F2G3H4J5K6L7Z2C3V4B5N6M7Q2W3E4R5T6Y7U2I3O4P5";
    return xformat("%s%.*s", prefix, length, filler);
}

static bool leaks(const char *before, const char *text, const char *after)
{
    AUTO_FREE char *all = xformat("%s%s%s", before, text, after);
    struct leak leak;
    return leak_find(rules, all, strlen(all), 0, &leak);
}

static void formats_are_found_as_whole_words(void **state UNUSED)
{
    static const struct {
        const char *prefix;
        int least;
    } cases[] = {{"sk-ant-", 32}, {"sk-proj-", 32}, {"sk-", 48},  {"ghp_", 36},     {"AKIA", 16},
                 {"AIza", 35},    {"xoxb-", 24},    {"npm_", 36}, {"sk_live_", 24}, {"hf_", 34}};
    static const char *const openings[] = {"", "KEY=", "\"", "a\\n", "x%20", "\n-", "a\\n-"};

    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *whole = key(cases[i].prefix, cases[i].least);
        AUTO_FREE char *cut = key(cases[i].prefix, cases[i].least - 1);
        for (size_t k = 0; k < COUNT(openings); k++)
            assert_true(leaks(openings[k], whole, "\","));
        assert_false(leaks("", cut, " "));
        assert_false(leaks("ta", whole, ""));
        assert_false(leaks("base64-", whole, ""));
    }
}

static void examples_and_signed_links_are_no_leaks(void **state UNUSED)
{
    AUTO_FREE char *aws = key("AKIA", 16), *body = key("\\n", 64);

    assert_false(leaks("ghp_", "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx", ""));
    assert_false(leaks("AKIA", "ABCDEFGHI", "EXAMPLE"));
    assert_false(leaks("?X-Amz-Credential=", aws, "%2F2026"));
    assert_false(leaks("-----BEGIN ", "RSA PRIVATE KEY-----", "\", text)"));
    assert_false(leaks("-----BEGIN ", "PUBLIC KEY-----", body));
    assert_true(leaks("-----BEGIN ", "OPENSSH PRIVATE KEY-----", body));
}

/* A made-up key of `lines` lines, each after `prefix` with its number put in, and before `end`. */
static char *listing(const char *prefix, const char *end, const char *headers, int lines)
{
    AUTO_BUF struct buf out = BUF(MIB);
    const char *mark = strchr(prefix, '#');
    uint8_t noise[48], seed[randombytes_SEEDBYTES] = {0};

    for (int line = 0; line <= lines; line++) {
        char text[80] = "-----BEGIN RSA "
                        "PRIVATE KEY-----";
        seed[0] = (uint8_t)line;
        randombytes_buf_deterministic(noise, sizeof(noise), seed);
        if (line)
            sodium_bin2base64(text, sizeof(text), noise, sizeof(noise),
                              sodium_base64_VARIANT_ORIGINAL);
        if (mark)
            buf_format(&out, "%.*s%d%s", (int)(mark - prefix), prefix, line + 1, mark + 1);
        else
            buf_add_text(&out, prefix);
        buf_format(&out, "%s%s", headers && (line == 1 || line == 2) ? headers : text, end);
    }
    return xstrdup(buf_text(&out));
}

static void a_private_key_is_found_and_masked_behind_any_prefix(void **state UNUSED)
{
    static const char *const prefixes[] = {"",
                                           "keys/id_rsa:",
                                           "./a/b.pem:#:",
                                           "a.pem-#-",
                                           "     #\t",
                                           "#\\t",
                                           "#\xe2\x86\x92",
                                           "+",
                                           "-",
                                           "> ",
                                           "L#: ",
                                           "// ",
                                           "# | ",
                                           "  + \"",
                                           "\x1b[35m\x1b[Kkey.pem\x1b[m\x1b[K:",
                                           "2026-01-02T03:04:05Z web-1 app[7]: "};
    static const char *const ends[] = {"\n", "\r\n", "\\n", "\\\\n", "$\n", "\\n\",\n"};

    for (size_t i = 0; i < COUNT(prefixes) * COUNT(ends) * 2; i++) {
        const char *prefix = prefixes[i % COUNT(prefixes)];
        const char *end = ends[i / COUNT(prefixes) % COUNT(ends)];
        bool encrypted = i >= COUNT(prefixes) * COUNT(ends);
        AUTO_FREE char *text = listing(prefix, end, encrypted ? "DEK-Info: AES,00" : NULL, 50);
        assert_int_equal(leak_mask(rules, text, strlen(text), true), 1);
        assert_true(strlen(strrchr(text, '*')) <= strlen(end) + 1);
    }
}

static void a_listing_of_armour_alone_is_no_leak(void **state UNUSED)
{
    static const char *const after[] = {
        "\nsrc/main/java/com/example/security/keys/PemReader.java:40: x",
        "\n2\tconst sum = 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855'",
        "\n2\treturn readEncryptedPrivateKeyFromTheConfiguredProviderInstance;",
        "\n2\tXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX\n",
        "\n2\t...\n3\t-----END\n4\tQ7W2E3R4T5Y6U7I2O3P4A5S6D7F2G3H4J5K6L7Z2C3V4B5N6M7Q2\n"};

    for (size_t i = 0; i < COUNT(after); i++)
        assert_false(leaks("1\t-----BEGIN ", "PRIVATE KEY-----", after[i]));
}

static void a_conversation_names_where_its_key_came_from(void **state UNUSED)
{
#define RESULT(text) "{'type':'tool_result','tool_use_id':'b','content':[{'text':'" text "'}]}"
#define CALL(input) "{'id':'a','input':{'file_path':'other'}},{'id':'b','input':" input "},"
    static const char *const cases[][2] = {
        {CALL("{'file_path':'/p/.env'}") RESULT("1\\tK=@"), "the file /p/.env"},
        {CALL("{'path':'.'}") RESULT("a.txt:x\\nconf/.env:3:K=@"), "the file conf/.env"},
        {CALL("{'command':'cat k'}") RESULT("token.value: x\\ntoken:@"), "the command cat k"},
        {CALL("{'command':'echo @'}") RESULT(""), ""},
        {RESULT("+++ b/new.env\\n@@\\n+K=@"), "the file new.env"},
        {RESULT("==> a b <==\\n@"), "the file a b"},
        {"{'call_id':'c','arguments':'{\\'cmd\\':\\'cat\\\\nk\\'}'},{'call_id':'c','output':'@'}",
         "the command cat k"},
        {"{'id':'c','function':{'arguments':'{\\'path\\':\\'k\\'}'}},"
         "{'tool_call_id':'c','content':'@'}",
         "the file k"},
        {"{'content':'see https://example.com/?k=@'}", ""},
    };
    AUTO_FREE char *token = key("ghp_", 36);

    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *at = strrchr(cases[i][0], '@');
        AUTO_FREE char *body =
            xformat("{'messages':[%.*s%s%s]}", (int)(at - cases[i][0]), cases[i][0], token, at + 1);
        for (char *quote = body; (quote = strchr(quote, '\''));)
            *quote = '"';
        Portero__Findings *findings = findings_new(rules, "POST", "/v1/messages");
        findings_add_body(findings, rules, body, strlen(body), true);
        assert_int_equal(findings->n_leaks, 1);
        assert_string_equal(findings->leaks[0]->origin, cases[i][1]);
        findings_delete(findings);
    }
}

static void random_base64_is_no_leak(void **state UNUSED)
{
    static uint8_t noise[3 * MIB];
    static char text[4 * MIB + 1];
    static const uint8_t seed[randombytes_SEEDBYTES];

    randombytes_buf_deterministic(noise, sizeof(noise), seed);
    sodium_bin2base64(text, sizeof(text), noise, sizeof(noise), sodium_base64_VARIANT_URLSAFE);
    assert_false(leaks("", text, ""));
}

static void a_stored_value_is_found_in_each_spelling(void **state UNUSED)
{
    char text[256];

    assert_true(leaks("glued", VALUE, "on"));
    assert_true(leaks("", "made-up%2FValue%2B0123456789abcdefghij", ""));
    assert_true(leaks("", "made-up\\/Value+0123456789abcdefghij", ""));
    assert_true(leaks("", sodium_bin2hex(text, sizeof(text), (uint8_t *)VALUE, strlen(VALUE)), ""));
    assert_false(leaks("", "made-up/Value+0123456789abcdefghiJ", ""));
    for (int shift = 0; shift < 6; shift++) {
        AUTO_FREE char *login = xformat("%.*s%s!", shift, "user:x", VALUE);
        sodium_bin2base64(text, sizeof(text), (uint8_t *)login, strlen(login),
                          sodium_base64_VARIANT_ORIGINAL);
        assert_true(leaks("", text, ""));
    }
}

static void marks_follow_changes_and_hold_no_value(void **state UNUSED)
{
    AUTO_BUF struct buf file = BUF(MIB);

    assert_int_equal(read_file(folder, MARKS_FILE, &file), 0);
    assert_null(memmem(file.data, file.length, VALUE, 6));
    store_value("another made-up value");
    leak_rules_refresh(rules);
    assert_false(leaks("", VALUE, ""));
    assert_true(leaks("", "another made-up value", ""));

    AUTO_CLOSE int fd = openat(folder, MARKS_FILE, O_WRONLY);
    assert_int_equal(write_all(fd, file.data, sizeof(struct marks_head) + 10), 0);
    leak_rules_refresh(rules);
    assert_true(leaks("a half-written file changes nothing: ", "another made-up value", ""));
    store_value(VALUE);
    leak_rules_refresh(rules);
}

static void a_stream_is_stopped_before_the_key_is_whole(void **state UNUSED)
{
    AUTO_FREE char *token = key("ghp_", 36);

    for (size_t step = 1; step < 400; step += 7) {
        const char *planted = step % 2 ? token : VALUE;
        AUTO_FREE char *text = xformat("%1000s%s%400s", "", planted, "");
        struct leak_stream stream = {0};
        struct leak leak;
        size_t sent = 0;
        while (!leak_stream_feed(&stream, rules, text + sent, step, &leak)) {
            sent += step;
            assert_true(sent < 1000 + strlen(planted));
        }
        assert_int_equal(leak.offset, 1000);
        leak_stream_free(&stream);
    }
}

static size_t leaks_in_header(const char *host, const char *name, const char *value)
{
    Portero__Findings *findings = findings_new(rules, "GET", "/");
    findings_add_header(findings, rules, host, name, value);
    size_t count = findings->n_leaks;
    findings_delete(findings);
    return count;
}

static void a_key_may_log_in_only_at_its_issuer(void **state UNUSED)
{
    AUTO_FREE char *bearer = key("Bearer ghp_", 36), *login = key("me:ghp_", 36);
    char basic[128] = "Basic ";

    sodium_bin2base64(basic + 6, sizeof(basic) - 6, (uint8_t *)login, strlen(login),
                      sodium_base64_VARIANT_ORIGINAL);
    assert_int_equal(leaks_in_header("api.github.com", "Authorization", bearer), 0);
    assert_int_equal(leaks_in_header("github.com", "Authorization", basic), 0);
    assert_int_equal(leaks_in_header("example.com", "Authorization", basic), 1);
    assert_int_equal(leaks_in_header("github.com.example.com", "Authorization", bearer), 1);
    assert_int_equal(leaks_in_header("api.github.com", "X-Note", bearer), 1);
    assert_int_equal(leaks_in_header("api.github.com", "Authorization", VALUE), 1);
}

static void collect(void *context, const void *bytes, size_t length)
{
    assert_true(length > 0);
    buf_add(context, bytes, length);
}

static struct inbound *begin(const char *value, const char *encoding)
{
    Portero__Credential credential = PORTERO__CREDENTIAL__INIT;

    credential.value = (ProtobufCBinaryData){strlen(value), (uint8_t *)value};
    struct inbound *inbound = inbound_new(&credential);
    assert_true(inbound_begin(inbound, 200, NULL, encoding));
    return inbound;
}

static void check_scrubbed(const char *value, const char *encoding, const uint8_t *body,
                           size_t length, const char *expected)
{
    for (size_t step = 1; step <= length; step += 1 + step / 64) {
        struct inbound *inbound = begin(value, encoding);
        AUTO_BUF struct buf out = BUF(MIB);
        for (size_t at = 0; at < length; at += step)
            assert_true(inbound_feed(inbound, body + at, length - at < step ? length - at : step,
                                     collect, &out));
        assert_true(inbound_finish(inbound, collect, &out));
        assert_string_equal(buf_text(&out), expected);
        inbound_free(inbound);
    }
}

static void the_value_is_removed_however_the_reply_is_cut(void **state UNUSED)
{
    static const char *const values[] = {VALUE, "pass phrase, with \"more\" \xc3\xa9", "abc"};

    for (size_t i = 0; i < COUNT(values); i++) {
        AUTO_FREE char *stars = xstrdup(values[i]);
        memset(stars, '*', strlen(stars));
        AUTO_FREE char *body = xformat("%smade-%s%s %20000s", values[i], values[i], values[i], "z");
        AUTO_FREE char *expected = xformat("%smade-%s%s %20000s", stars, stars, stars, "z");
        uint8_t packed[512];
        uLongf length = sizeof(packed);
        check_scrubbed(values[i], NULL, (uint8_t *)body, strlen(body), expected);
        assert_int_equal(compress(packed, &length, (uint8_t *)body, strlen(body)), Z_OK);
        check_scrubbed(values[i], "deflate", packed, length, expected);
    }
}

static size_t passed_at_once(const char *text)
{
    struct inbound *inbound = begin(VALUE, NULL);
    AUTO_BUF struct buf out = BUF(MIB);

    assert_true(inbound_feed(inbound, text, strlen(text), collect, &out));
    inbound_free(inbound);
    return out.length;
}

static void what_is_held_back_says_nothing_of_the_value(void **state UNUSED)
{
    assert_int_equal(passed_at_once("guess made-u"), passed_at_once("guess wrong-"));
    assert_int_equal(passed_at_once("data: {}\n\n"), 10);
    assert_int_equal(passed_at_once("{\"a\":1}"), 7);
}

static void a_body_that_cannot_be_decoded_does_not_pass(void **state UNUSED)
{
    struct inbound *corrupt = begin(VALUE, "gzip"), *cut = begin(VALUE, "gzip");
    struct inbound *unknown = begin(VALUE, NULL);
    AUTO_BUF struct buf out = BUF(MIB);

    assert_false(inbound_feed(corrupt, VALUE, strlen(VALUE), collect, &out));
    assert_true(inbound_feed(cut, "\x1f\x8b\x08", 3, collect, &out));
    assert_false(inbound_finish(cut, collect, &out));
    assert_false(inbound_begin(unknown, 200, NULL, "br"));
    assert_int_equal(out.length, 0);
    inbound_free(corrupt);
    inbound_free(cut);
    inbound_free(unknown);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(formats_are_found_as_whole_words),
        cmocka_unit_test(examples_and_signed_links_are_no_leaks),
        cmocka_unit_test(a_private_key_is_found_and_masked_behind_any_prefix),
        cmocka_unit_test(a_listing_of_armour_alone_is_no_leak),
        cmocka_unit_test(a_conversation_names_where_its_key_came_from),
        cmocka_unit_test(random_base64_is_no_leak),
        cmocka_unit_test(a_stored_value_is_found_in_each_spelling),
        cmocka_unit_test(marks_follow_changes_and_hold_no_value),
        cmocka_unit_test(a_stream_is_stopped_before_the_key_is_whole),
        cmocka_unit_test(a_key_may_log_in_only_at_its_issuer),
        cmocka_unit_test(the_value_is_removed_however_the_reply_is_cut),
        cmocka_unit_test(what_is_held_back_says_nothing_of_the_value),
        cmocka_unit_test(a_body_that_cannot_be_decoded_does_not_pass),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
