/* `portero-changes serve`: the console's queries about a run's changes. */
#pragma once

/* Answers each socket that portero-serve passes in, which has checked who asks, until it leaves. */
void served_listen(void);
