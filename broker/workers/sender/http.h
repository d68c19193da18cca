/* One POST at a time through libcurl, over a connection that is kept. */
#pragma once

#include "proto/worker_sender.pb-c.h"

void http_start(void); /* while files can still be opened */

/* What `posted` points to is valid until the next call. */
void http_post(const Portero__Post *post, Portero__Posted *posted);
