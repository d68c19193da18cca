/* The grant that an import builds up, and its report. */
#include <stdarg.h>

#include "broker/policy/request.h"
#include "tools/explain.h"
#include "tools/import/import.h"

void report(struct import *import, enum fate fate, const char *format, ...)
{
    static const char *const fates[] = {"kept", "changed", "unsupported"};
    const struct field *field = import->field;
    char reason[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    if (fate == FATE_UNSUPPORTED)
        list_free(&import->differences);
    if (import->differences.count)
        fate = FATE_CHANGED;
    import->fates[fate]++;
    AUTO_FREE char *differences = words_join(&import->differences, "; ");
    list_free(&import->differences);
    /* Only a list's items are shown: a setting's value may be a key. */
    const char *rule = field->key ? NULL : json_string_value(field->value);
    AUTO_FREE char *way = field_path(field);
    explain_line(stderr, 0, "%-11s %s%s%.300s: %s%s%s", fates[fate], way, rule ? " " : "",
                 rule ? rule : "", reason, *differences ? "; " : "", differences);
}

void report_difference(struct import *import, const char *text)
{
    if (!list_has(&import->differences, text))
        list_add(&import->differences, text);
}

static void add_once(struct import *import, json_t *object, const char *key, json_t *item)
{
    AUTO_FREE char *text = document_dump(item, false);
    AUTO_FREE char *place = xformat("%p %s %s", (void *)object, key, text);

    if (!json_object_get(import->added, place))
        document_append(object, key, json_incref(item));
    document_set(import->added, place, item);
}

void draft_list(struct import *import, const char *key, const char *text)
{
    add_once(import, import->grant, key, document_string(text));
}

void draft_item(struct import *import, enum tool_id tool, bool approval, json_t *item)
{
    AUTO_FREE char *kind = xformat("%s %d", tool_name(tool), approval);
    json_t *entry = json_object_get(import->entries, kind);

    if (!entry) {
        document_set(import->entries, kind, entry = json_object());
        document_set(entry, "name", document_string(tool_name(tool)));
    }
    add_once(import, entry, tool_is_fs(tool) ? "scope" : "allowlist", item);
    /* Settings may name folders that only some machines have. */
    if (tool_is_fs(tool))
        document_set(entry, "optional", json_true());
    if (approval || tool == TOOL_WEB_REQUEST)
        document_set(entry, "requiresHumanApproval", json_boolean(approval));
}

void draft_finish(struct import *import)
{
    const char *kind;
    json_t *entry;

    json_object_foreach (import->entries, kind, entry) {
        enum tool_id tool = tool_from_name(json_string_value(json_object_get(entry, "name")));
        json_t *except =
            json_object_get(import->except, tool == TOOL_TERMINAL_RUN ? "commands" : "hosts");
        if (except && !tool_is_fs(tool))
            document_set(entry, "except", json_incref(except));
        document_append(import->grant, "tools", json_incref(entry));
    }
}
