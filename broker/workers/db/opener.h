/* Narrows the worker from a folder to one database. SQL runs in a process that can open no path;
 * a second one, the opener, opens the database and its three sidecars for it, and nothing else. */
#pragma once

#include "proto/base.h"

/* Answers the SQL process until that ends. */
void opener_serve(int socket, int folder, const char *file, bool writable);

/* In the SQL process, before SQLite's first use: sends its opens and deletions to the opener.
 * `path` is how SQLite will name the database, and stays valid. */
void opener_attach(int socket, const char *path, bool writable);

/* A reader cannot create the -wal and -shm of an idle WAL database, so it gets private, empty ones.
 * That is sound until a writer arrives, which cannot remove the real ones again while the reader
 * holds its lock. So ask before closing: true means that what was read must be thrown away. */
bool opener_writer_arrived(void);
