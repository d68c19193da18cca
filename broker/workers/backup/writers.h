/* Tells whether something other than the run writes a path that the run has touched. inotify does
 * not say who acted, so this counts: each open for writing, removal and rename by the run accounts
 * for one event, and any event beyond those is another's. A failed call, a folder that is not
 * watched and a lost event all hide a writer; none invents one. */
#pragma once

void writers_begin(void);
void writers_watch_around(const char *path);   /* the folder that holds it */
void writers_forget_below(const char *folder); /* it is about to move */
void writers_count(void); /* adds the events so far to `seen` of the logged paths */
