/* The site policy: root's bounds on every run of a host. The loader holds a grant's settings to it
 * and adds its restrictions; the launcher checks what the grant reaches, on resolved paths. */
#pragma once

#include "broker/launcher/grant/site_bounds.h"
#include "broker/shared/document.h"

struct site_policy {
    struct site_bounds bounds;
    json_t *document; /* as written; NULL if the host has none */
    uint8_t sha256[32];
    bool requires_system;
    bool connect_to, cacert, proxy_variables; /* a run may use them */
};

/* site.c. An empty text is no policy. `account_home` is what "~/" means in it. */
int site_policy_parse(struct site_policy *policy, const void *text, size_t length,
                      const char *account_home, const struct grant_site *site, struct fault *fault);
void site_policy_free(struct site_policy *policy);
#define AUTO_SITE_POLICY __attribute__((cleanup(site_policy_free)))

int site_policy_attach(const struct site_policy *policy, Portero__Grant *message,
                       struct fault *fault);

/* site_apply.c. Refuses what the grant says against the policy, and fills in what it leaves out. */
int site_policy_apply(const struct site_policy *policy, struct grant *grant, struct fault *fault);

/* site_host.c, which only `portero` has. Reads this host's, or else a draft. */
int site_policy_load(struct site_policy *policy, const char *draft, const struct grant_site *site,
                     struct fault *fault);
int site_policy_check_own_run(const struct site_policy *policy, struct fault *fault);
void site_policy_describe(const struct site_policy *policy, struct list *lines);
