/* The site policy for `portero run`, `check` and `doctor`: finding it, and putting it into words.
 */
#include <fcntl.h>
#include <pwd.h>
#include <sodium.h>

#include "broker/daemon/site_file.h"
#include "broker/launcher/grant/resolve.h"
#include "proto/io.h"
#include "proto/places.h"
#include "tools/grant/site.h"

static int read_draft(const char *path, struct buf *text, struct fault *fault)
{
    if (read_file(AT_FDCWD, path, text) < 0)
        return fail_errno(fault, "cannot read the site policy %s", path);
    return text->length ? 0 : fail(fault, "%s is empty; write {} to bound nothing", path);
}

int site_policy_load(struct site_policy *policy, const char *draft, const struct grant_site *site,
                     struct fault *fault)
{
    AUTO_BUF struct buf text = SITE_TEXT;

    if ((draft ? read_draft(draft, &text, fault) : site_file_read(&text, fault)) < 0)
        return -1;
    const struct passwd *account = text.length ? getpwuid(getuid()) : NULL;
    AUTO_FREE char *home = account && *account->pw_dir == '/' ? path_resolve(account->pw_dir)
                                                              : xstrdup("/nonexistent");
    if (site_policy_parse(policy, text.data, text.length, home, site, fault) == 0)
        return 0;
    if (draft)
        return fail(fault, "%s would not do as %s", draft, fault->text);
    return fail(fault, SITE_POLICY_BROKEN "%s", fault->text);
}

int site_policy_check_own_run(const struct site_policy *policy, struct fault *fault)
{
    if (!policy->requires_system)
        return 0;
    return fail(fault, "a run without --system goes beyond the site policy.\n" SITE_POLICY
                       ": requireSystem: use `portero run --system --profile NAME`, with a profile "
                       "that an administrator has made for you");
}

static void describe_key(const struct site_policy *policy, const char *key, const char *words,
                         struct list *lines)
{
    const json_t *value = json_object_get(policy->document, key);
    AUTO_FREE char *text = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;

    if (text)
        list_take(lines, xformat("%s %s", words, text));
}

void site_policy_describe(const struct site_policy *policy, struct list *lines)
{
    static const char *const keys[][2] = {
        {"never", "Never:"},
        {"deny", "Hidden in every run:"},
        {"protect", "Read-only in every run:"},
        {"ask", "Under \"ask\", only:"},
        {"env", "Under \"env\", only:"},
        {"limits", "Limits, at most:"},
        {"undoMiB", "MiB kept for undo, at most:"},
        {"witness", "The witness, at least:"},
        {"stage", "Every run is staged:"},
        {"keep", "Every run keeps just:"},
    };
    AUTO_FREE char *bounded = words_join(&policy->bounds.bounded, ", ");
    char hash[2 * sizeof(policy->sha256) + 1];
    json_t *entry;
    size_t index;

    sodium_bin2hex(hash, sizeof(hash), policy->sha256, sizeof(policy->sha256));
    list_take(lines, xformat("SHA-256 %s", hash));
    if (policy->requires_system)
        list_add(lines, "Every run needs --system.");
    if (*bounded)
        list_take(lines, xformat("For %s, only what these cover:", bounded));
    json_array_foreach (json_object_get(policy->document, "tools"), index, entry) {
        AUTO_FREE char *text = json_dumps(entry, 0);
        list_take(lines, xformat("  %s", text));
    }
    for (size_t i = 0; i < COUNT(keys); i++)
        describe_key(policy, keys[i][0], keys[i][1], lines);
    if (!policy->connect_to)
        list_add(lines, "--connect-to is refused.");
    if (!policy->cacert)
        list_add(lines, "--cacert is refused, and SSL_CERT_FILE ignored.");
    if (!policy->proxy_variables)
        list_add(lines, "Proxy variables are ignored.");
}
