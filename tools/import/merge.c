/* The settings that take one value, and bear on the rules of every file: the mode, and the switches
 * that leave only managed rules in force. */
#include "proto/path.h"
#include "tools/grant/misreading.h"
#include "tools/import/import.h"

static const char managed_rules_key[] = "allowManagedPermissionRulesOnly";

static json_t *permission(const struct settings *file, const char *key)
{
    return json_object_get(json_object_get(file->document, "permissions"), key);
}

static const char *mode_of(const struct settings *file)
{
    const char *mode = file ? json_string_value(permission(file, "defaultMode")) : NULL;
    return mode ? mode : "";
}

static bool is_in_repository(const struct settings *file)
{
    return file->source == SOURCE_PROJECT || file->source == SOURCE_LOCAL;
}

static const char *why_invalid(const struct settings *file)
{
    static const char *const modes[] = {"default", "manual",  "acceptEdits",      "plan",
                                        "auto",    "dontAsk", "bypassPermissions"};

    for (size_t i = 0; i < COUNT(modes); i++)
        if (equal(mode_of(file), modes[i]))
            return NULL;
    return permission(file, "defaultMode")
               ? "Claude Code ignores this whole file, whose defaultMode is unknown"
               : NULL;
}

const char *merge_ignores_rules(const struct import *import, const struct settings *file)
{
    if (import->merged.managed_rules_only && file->source != SOURCE_MANAGED)
        return "Claude Code ignores it, as managed settings set allowManagedPermissionRulesOnly";
    return why_invalid(file);
}

const char *merge_ignores_folders(const struct import *import, const struct settings *file)
{
    if ((import->merged.blocks_reads || import->merged.blocks_writes) && is_in_repository(file))
        return "a project cannot add one while access outside the working directories is blocked";
    return why_invalid(file);
}

/* Of the files from `least` to `most` that have the setting, the one that wins. */
static const struct settings *winner(const struct import *import, enum source least,
                                     enum source most, const char *const *keys, json_t **result)
{
    const struct settings *best = NULL;

    *result = NULL;
    for (size_t i = 0; i < import->file_count; i++) {
        const struct settings *file = &import->files[i];
        json_t *value = file->document;
        for (const char *const *key = keys; *key; key++)
            value = json_object_get(value, *key);
        if (value && file->source >= (best ? best->source : least) && file->source <= most &&
            (!why_invalid(file) || file->source == SOURCE_MANAGED)) {
            best = file;
            *result = value;
        }
    }
    return best;
}

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_on(const struct import *import, enum source least, const char *const *keys)
{
    json_t *value;

    winner(import, least, SOURCE_MANAGED, keys, &value);
    return json_is_true(value);
}

/* A repository cannot choose a mode that lifts the checks. The user's own mode then holds. */
static const struct settings *find_mode(const struct import *import)
{
    const char *const *keys = KEYS("permissions", "defaultMode");
    json_t *value;
    const struct settings *file = winner(import, SOURCE_USER, SOURCE_MANAGED, keys, &value);

    if (file && is_in_repository(file) &&
        (equal(mode_of(file), "auto") || equal(mode_of(file), "bypassPermissions")))
        return winner(import, SOURCE_USER, SOURCE_USER, keys, &value);
    return file;
}

/* Switches under `permissions` that any file can turn on, and none off again. */
static bool *restriction(struct merged *merged, const char *key)
{
    if (equal(key, "blockReadsOutsideWorkingDirectories") ||
        equal(key, "blockFileToolReadsOutsideWorkingDirectories"))
        return &merged->blocks_reads;
    if (equal(key, "blockWritesOutsideWorkingDirectories"))
        return &merged->blocks_writes;
    return equal(key, "denyInsteadOfPrompting") ? &merged->never_asks : NULL;
}

static void merge_restrictions(struct merged *merged, const struct settings *file)
{
    const char *key;
    json_t *value;

    json_object_foreach (json_object_get(file->document, "permissions"), key, value) {
        bool *flag = restriction(merged, key);
        if (flag && json_is_true(value))
            *flag = true;
    }
}

static void merge_folders(struct import *import, const struct settings *file)
{
    const json_t *folders = permission(file, "additionalDirectories");

    for (size_t i = 0; !merge_ignores_folders(import, file) && i < json_array_size(folders); i++) {
        const char *text = json_string_value(json_array_get(folders, i));
        if (text && !(strchr(text, '$') && pattern_misreading(text)))
            list_take(&import->merged.folders,
                      path_clean(path_absolute(text, import->site->cwd, import->site->home)));
    }
}

void merge_settings(struct import *import)
{
    struct merged *merged = &import->merged;

    merged->mode_file = find_mode(import);
    merged->never_asks = equal(mode_of(merged->mode_file), "dontAsk");
    merged->sandbox_on = is_on(import, SOURCE_USER, KEYS("sandbox", "enabled"));
    merged->managed_rules_only = is_on(import, SOURCE_MANAGED, KEYS(managed_rules_key));
    merged->managed_domains_only =
        is_on(import, SOURCE_MANAGED, KEYS("sandbox", "network", "allowManagedDomainsOnly"));
    merged->managed_reads_only =
        is_on(import, SOURCE_MANAGED, KEYS("sandbox", "filesystem", "allowManagedReadPathsOnly"));
    for (size_t i = 0; i < import->file_count; i++)
        merge_restrictions(merged, &import->files[i]);
    for (size_t i = 0; i < import->file_count; i++)
        merge_folders(import, &import->files[i]);
}

static void report_mode(struct import *import)
{
    const struct settings *file = import->file, *winning = import->merged.mode_file;

    if (why_invalid(file)) {
        report(import, FATE_UNSUPPORTED, "%s", why_invalid(file));
    } else if (winning && winning != file) {
        report(import, FATE_UNSUPPORTED, "%s: the mode in %s holds instead", mode_of(file),
               winning->name);
    } else if (!winning) {
        report(import, FATE_UNSUPPORTED, "%s: Claude Code starts in its default mode instead",
               mode_of(file));
    } else if (equal(mode_of(file), "plan")) {
        draft_list(import, "never", "fs.write");
        report(import, FATE_CHANGED, "plan: never fs.write");
    } else {
        report(import, FATE_CHANGED,
               "%s: what the grant allows happens unasked, and the rest is refused", mode_of(file));
    }
}

static void report_managed_switch(struct import *import, bool in_force, const char *effect)
{
    if (import->file->source != SOURCE_MANAGED)
        report(import, FATE_UNSUPPORTED, "it counts only in managed settings");
    else if (json_is_true(import->field->value) != in_force)
        report(import, FATE_UNSUPPORTED, "another managed file overrides it");
    else
        report(import, FATE_KEPT, "%s", in_force ? effect : "every file counts");
}

void merge_report(struct import *import)
{
    struct merged *merged = &import->merged;
    const struct field *field = import->field;
    const char *key = field->key, *section = field->parent->parent ? field->parent->key : "";
    const bool *flag = equal(section, "permissions") ? restriction(merged, key) : NULL;

    if (equal(section, "permissions") && equal(key, "defaultMode"))
        report_mode(import);
    else if (flag && json_is_true(field->value))
        report(import, FATE_CHANGED, "%s",
               flag == &merged->never_asks
                   ? "ask rules become deny rules, whichever file sets it"
                   : "rules that allow paths outside the working directories are left out");
    else if (!*section && equal(key, managed_rules_key))
        report_managed_switch(import, merged->managed_rules_only,
                              "other files' allow rules are left out");
    else if (equal(section, "network") && equal(key, "allowManagedDomainsOnly"))
        report_managed_switch(import, merged->managed_domains_only,
                              "other files' hosts and sockets are left out");
    else if (equal(section, "filesystem") && equal(key, "allowManagedReadPathsOnly"))
        report_managed_switch(import, merged->managed_reads_only,
                              "other files' allowRead is left out");
    else if (!*section && !import->file->is_runtime)
        report(import, FATE_UNSUPPORTED, "not a permission; it stays Claude Code's own setting");
    else
        report(import, FATE_UNSUPPORTED, "a grant has no counterpart");
}
