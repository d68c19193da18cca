/* What a program names that it needs in order to start. The file may be hostile: each read is
 * bounded, and no offset in it is used but as an argument of pread(). */
#pragma once

#include "proto/base.h"

struct executable {
    bool is_known;         /* it is ELF, or starts with "#!" */
    struct list programs;  /* its interpreter, and what a wrapper script gives to `exec` */
    struct list libraries; /* DT_NEEDED */
    struct list folders;   /* of DT_RUNPATH and DT_RPATH, as written */
};

void executable_read(int file, struct executable *executable);
void executable_free(struct executable *executable);
