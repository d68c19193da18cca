#include "broker/shared/formats.h"

#include <ctype.h>

enum {
    LONGEST_KEY = 8192,
    SHORTEST_KEY_LINE = 40,
    LONGEST_GAP = FORMAT_LOOKS_AHEAD - 256, /* before a private key's next line of base64 */
};

/* A prefix, then from `least` to `most` letters, digits and characters of `also`. */
static const struct format {
    const char *prefix, *also;
    size_t least, most;
    const char *what, *home;
} formats[] = {
#define OPEN LONGEST_KEY
#define GITHUB "a GitHub token", " github.com githubusercontent.com githubcopilot.com ghcr.io "
#define OPENAI "an OpenAI key", " openai.com "
#define SLACK "a Slack token", " slack.com "
    {"sk-ant-", "-_", 32, OPEN, "an Anthropic key", " anthropic.com claude.ai claude.com "},
    {"sk-proj-", "-_", 32, OPEN, OPENAI},
    {"sk-svcacct-", "-_", 32, OPEN, OPENAI},
    {"sk-admin-", "-_", 32, OPEN, OPENAI},
    {"sk-or-v1-", "", 64, 64, "an OpenRouter key", " openrouter.ai "},
    {"sk-", "", 48, 48, OPENAI},
    {"gsk_", "", 52, 52, "a Groq key", " groq.com "},
    {"hf_", "", 34, 34, "a Hugging Face token", " huggingface.co hf.co "},
    {"AIza", "-_", 35, 35, "a Google API key", " googleapis.com "},
    {"GOCSPX-", "-_", 28, 28, "a Google OAuth client secret", " googleapis.com "},
    {"ghp_", "", 36, OPEN, GITHUB},
    {"gho_", "", 36, OPEN, GITHUB},
    {"ghu_", "", 36, OPEN, GITHUB},
    {"ghs_", "", 36, OPEN, GITHUB},
    {"ghr_", "", 36, OPEN, GITHUB},
    {"github_pat_", "_", 60, OPEN, GITHUB},
    {"glpat-", "-_", 20, OPEN, "a GitLab token", " gitlab.com "},
    {"npm_", "", 36, 36, "an npm token", " npmjs.org npmjs.com "},
    {"pypi-AgE", "-_", 50, OPEN, "a PyPI token", " pypi.org "},
    {"dckr_pat_", "-_", 27, OPEN, "a Docker token", " docker.com docker.io "},
    {"xoxb-", "-", 24, OPEN, SLACK},
    {"xoxp-", "-", 24, OPEN, SLACK},
    {"xoxa-", "-", 24, OPEN, SLACK},
    {"xapp-1-", "-", 24, OPEN, SLACK},
    {"sk_live_", "", 24, OPEN, "a Stripe key", " stripe.com "},
    {"rk_live_", "", 24, OPEN, "a Stripe key", " stripe.com "},
    {"SG.", "-_.", 66, 66, "a SendGrid key", " sendgrid.com "},
    {"shpat_", "", 32, 32, "a Shopify token", " myshopify.com "},
    {"dop_v1_", "", 64, 64, "a DigitalOcean token", " digitalocean.com "},
    {"lin_api_", "", 40, 40, "a Linear key", " linear.app "},
    {"hvs.", "-_", 90, OPEN, "a Vault token", NULL},
    {"AGE-SECRET-KEY-1", "", 58, 58, "an age key", NULL},
};

static const char *const aws_prefixes[] = {"AKIA", "ASIA"};
static const char pem_prefix[] = "-----BEGIN ";

/* A position in a text. */
struct place {
    const uint8_t *start, *at, *end;
};

static bool take(struct place *place, const char *text)
{
    size_t length = strlen(text);

    if ((size_t)(place->end - place->at) < length || memcmp(place->at, text, length) != 0)
        return false;
    place->at += length;
    return true;
}

static size_t take_run(struct place *place, const char *also)
{
    size_t count = 0;

    for (; place->at < place->end && count < LONGEST_KEY; place->at++, count++)
        if (!isalnum(*place->at) && !(*place->at && strchr(also, *place->at)))
            break;
    return count;
}

static bool follows(const struct place *place, const char *text)
{
    size_t length = strlen(text);
    return (size_t)(place->at - place->start) >= length &&
           memcmp(place->at - length, text, length) == 0;
}

/* Not in the middle of a word or of base64, though it may come after an escape such as \n or %20.
 */
static bool starts_word(const struct place *place)
{
    size_t before = (size_t)(place->at - place->start);
    const uint8_t *at = place->at;

    if (before >= 1 && isalnum(at[-1]))
        return (before >= 2 && at[-2] == '\\') || (before >= 3 && at[-3] == '%');
    if (before >= 2 && at[-1] && strchr("-_", at[-1]) && isalnum(at[-2]))
        return before >= 3 && at[-3] == '\\';
    return true;
}

/* Manuals fill a key with x. */
static bool is_blanked(const uint8_t *from, const uint8_t *to)
{
    size_t count = 0;

    for (const uint8_t *at = from; at < to; at++)
        count += *at == 'x' || *at == 'X';
    return count * 4 > (size_t)(to - from) * 3;
}

static bool match_listed(struct place *place, struct leak *leak)
{
    for (const struct format *format = formats; format < formats + COUNT(formats); format++) {
        struct place rest = *place;
        if (*rest.at != (uint8_t)*format->prefix || !take(&rest, format->prefix))
            continue;
        const uint8_t *body = rest.at;
        size_t count = take_run(&rest, format->also);
        if (count < format->least || count > format->most || is_blanked(body, body + format->least))
            continue;
        *leak = (struct leak){
            .what = format->what, .shown = strlen(format->prefix), .home = format->home};
        *place = rest;
        return true;
    }
    return false;
}

/* A signed link or header carries the key's id on purpose, and not its secret half. */
static bool match_aws(struct place *place, struct leak *leak)
{
    struct place rest = *place;

    if (!(take(&rest, aws_prefixes[0]) || take(&rest, aws_prefixes[1])) ||
        take_run(&rest, "") != 16 || follows(&rest, "EXAMPLE") ||
        is_blanked(rest.at - 16, rest.at) || follows(place, "Credential=") ||
        follows(place, "Credential%3D") || follows(place, "AWSAccessKeyId="))
        return false;
    for (const uint8_t *at = place->at; at < rest.at; at++)
        if (islower(*at))
            return false;
    *leak = (struct leak){.what = "an AWS access key", .shown = 4};
    *place = rest;
    return true;
}

/* Base64 of a key has many capitals and few slashes, unlike a name, a hash or a path. */
static bool is_key_line(const uint8_t *from, const uint8_t *to)
{
    size_t length = (size_t)(to - from), capitals = 0, slashes = 0;

    if (length < SHORTEST_KEY_LINE)
        return false;
    for (const uint8_t *at = from; at < to; at++) {
        capitals += isupper(*at) != 0;
        slashes += *at == '/';
    }
    return capitals * 4 >= length && slashes * 8 <= length && !is_blanked(from, to);
}

/* Moves past the next line of a key's base64, whatever stands before it: a file's name, a number,
 * a diff's sign. The search ends at the next armour. */
static bool take_key_line(struct place *place)
{
    struct place rest = *place;

    while (rest.at < rest.end && rest.at - place->at < LONGEST_GAP && !take(&rest, "-----END") &&
           !take(&rest, pem_prefix)) {
        const uint8_t *start = rest.at;
        /* JSON may escape a slash. */
        while (take_run(&rest, "+/") < LONGEST_KEY && take(&rest, "\\/") &&
               rest.at - start < LONGEST_KEY)
            continue;
        bool is_name = rest.at < rest.end && strchr(".:_(", *rest.at);
        if (!is_name && is_key_line(start, rest.at)) {
            place->at = rest.at;
            return true;
        }
        rest.at += rest.at == start;
    }
    return false;
}

/* A body straight after the armour may be shorter, or open with a header. */
static bool take_bare_body(struct place *place)
{
    struct place rest = *place;

    for (int i = 0; i < 64; i++)
        if (!take(&rest, "\n") && !take(&rest, "\r") && !take(&rest, " ") && !take(&rest, "\t") &&
            !take(&rest, "\\n") && !take(&rest, "\\r"))
            break;
    if (!take(&rest, "Proc-Type:") && !take(&rest, "Version:") && !take(&rest, "Comment:") &&
        (take_run(&rest, "+/") < 16 || (rest.at < rest.end && strchr(".:_", *rest.at))))
        return false;
    place->at = rest.at;
    return true;
}

/* The armour alone is common in source code; it counts only with a body. */
static bool match_private_key(struct place *place, struct leak *leak)
{
    struct place rest = *place;

    if (!take(&rest, pem_prefix) || take_run(&rest, " ") > 40 ||
        !(follows(&rest, "PRIVATE KEY") || follows(&rest, "PRIVATE KEY BLOCK")) ||
        !take(&rest, "-----"))
        return false;

    size_t armour = (size_t)(rest.at - place->at);
    if (!take_bare_body(&rest) && !take_key_line(&rest))
        return false;
    while (take_key_line(&rest))
        continue;

    size_t left = (size_t)(rest.end - rest.at);
    const uint8_t *close = memmem(rest.at, left < LONGEST_KEY ? left : LONGEST_KEY, "-----END", 8);
    *leak = (struct leak){.what = "a private key", .shown = armour};
    place->at = close ? close : rest.at;
    return true;
}

static void index_prefix(uint8_t *starts, const char *prefix)
{
    unsigned pair = (uint8_t)prefix[0] | (unsigned)(uint8_t)prefix[1] << 8;
    starts[pair / 8] |= 1 << pair % 8;
}

void formats_index(uint8_t starts[65536 / 8])
{
    for (size_t i = 0; i < COUNT(formats); i++)
        index_prefix(starts, formats[i].prefix);
    for (size_t i = 0; i < COUNT(aws_prefixes); i++)
        index_prefix(starts, aws_prefixes[i]);
    index_prefix(starts, pem_prefix);
}

bool formats_match(const uint8_t *bytes, size_t length, size_t at, struct leak *leak)
{
    struct place place = {bytes, bytes + at, bytes + length};
    bool found = bytes[at] == '-' ? match_private_key(&place, leak)
                                  : starts_word(&place) &&
                                        (match_listed(&place, leak) || match_aws(&place, leak));

    if (found) {
        leak->offset = at;
        leak->length = (size_t)(place.at - bytes) - at;
    }
    return found;
}
