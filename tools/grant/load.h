/* The loader: from JSON, profiles and flags to a checked grant. It reads profiles and no other
 * file. */
#pragma once

#include "broker/launcher/grant/resolve.h"
#include "proto/launch.pb-c.h"
#include "tools/grant/flags.h"
#include "tools/grant/misreading.h"
#include "tools/grant/predict.h"

/* The grant of a user's own launch: its profiles and file, or the default, with `extends` and the
 * flags merged in. */
struct grant *grant_compose(const Portero__Launch *launch, const struct grant_flags *flags,
                            const char *state, struct fault *fault);

/* A grant of only what the flags add. Pure. */
struct grant *grant_from_flags(const struct grant_flags *flags, const struct grant_site *site,
                               struct fault *fault);

/* One self-contained grant. Pure. `origin` names it in faults. */
struct grant *grant_parse(const void *text, size_t length, const char *origin,
                          const struct grant_site *site, struct fault *fault);

/* A system profile, which extends only others in `folder`. Who owns that folder is the daemon's to
 * check. */
struct grant *grant_load_profile(const char *name, const char *folder,
                                 const struct grant_site *site, struct fault *fault);

/* The same from the text of a file that may be anywhere yet. It extends those in `folders`. */
struct grant *grant_parse_profile(const void *text, size_t length, const char *origin,
                                  const struct list *folders, const struct grant_site *site,
                                  struct fault *fault);

/* A caller's grant, with the system profile `name` as its `within`. It keeps the profile's tools if
 * it lists none of its own, or if it extends the profile. Pure. */
struct grant *grant_narrow(const struct grant *profile, const char *name, const void *text,
                           size_t length, const char *origin, struct fault *fault);

/* The grant that an agent wrote for a sub-agent. Pure. */
struct grant *grant_parse_delegated(const void *text, size_t length, const struct grant_site *site,
                                    struct fault *fault);

/* Makes a loaded grant what it would be with "stage": true. */
int grant_add_stage(struct grant *grant, struct fault *fault);

/* Refuses what the system broker cannot apply. Only the limits that have a quota count. */
int grant_check_for_system(const struct grant *grant, const struct limits *quotas,
                           struct fault *fault);

/* The host and port in a mail entry's `smtp`. The caller frees them with url_free(). */
int grant_mail_server(const char *smtp, struct url *server, struct fault *fault);
