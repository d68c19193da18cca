#include "broker/launcher/variables.h"

#include <fnmatch.h>

const char *variable_find(char *const *environment, size_t count, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = 0; i < count; i++)
        if (strncmp(environment[i], name, length) == 0 && environment[i][length] == '=')
            return environment[i] + length + 1;
    return NULL;
}

void variable_set(struct list *environment, const char *name, const char *value)
{
    char *variable = xformat("%s=%s", name, value);

    for (size_t i = 0; i < environment->count; i++)
        if (variable_find(&environment->items[i], 1, name)) {
            free(environment->items[i]);
            environment->items[i] = variable;
            return;
        }
    list_take(environment, variable);
}

bool variable_matches(const struct list *patterns, const char *name)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return false;
}
