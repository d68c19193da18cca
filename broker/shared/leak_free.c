/* Apart from leak.c, as the broker and the workers keep their rules until they exit. */
#include "broker/shared/leak.h"

void leak_rules_free(struct leak_rules *rules)
{
    if (!rules)
        return;
    close_fd(&rules->marks_file);
    marks_free(&rules->marks);
    free(rules);
}
