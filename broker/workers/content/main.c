/* portero-content: the worker that finds which text that a run has read led to an attempt. It
 * trusts none of it, and holds nothing but its socket. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "broker/shared/worker.h"
#include "broker/workers/content/analysis.h"
#include "broker/workers/content/extract.h"
#include "proto/lockdown.h"
#include "proto/wire.h"
#include "proto/worker_content.pb-c.h"

enum {
    MAX_ORDER = 4 * 1024 * 1024,
    ORDER_SECONDS = 3, /* of processor time */
};

static const int allowed_calls[] = {SCMP_SYS(setitimer)};

static int answer(const struct findings *findings)
{
    Portero__ContentAnswer message = PORTERO__CONTENT_ANSWER__INIT;
    Portero__ContentAnswer__Finding items[MAX_FINDINGS], *list[MAX_FINDINGS];

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        portero__content_answer__finding__init(list[i] = &items[i]);
        items[i].id = finding->id;
        items[i].offset = finding->offset;
        items[i].length = finding->length;
        items[i].basis = finding->basis;
        items[i].signs = finding->signs.items;
        items[i].n_signs = finding->signs.count;
        items[i].excerpt = finding->excerpt;
    }
    message.findings = list;
    message.n_findings = findings->count;
    return wire_send(WORKER_SOCKET_FD, &message.base, NULL, 0);
}

static int obey(struct analysis *analysis, const Portero__ContentOrder *order)
{
    const Portero__ContentOrder__Add *add = order->add;
    const Portero__ContentOrder__Ask *ask = order->ask;
    __attribute__((cleanup(findings_free))) struct findings findings = {0};

    for (size_t i = 0; i < order->n_forget; i++)
        analysis_forget(analysis, order->forget[i]);
    if (add)
        extract_and_add(analysis, add->id, add->name, add->unparsed ? ANALYSIS_UNPARSED : NULL,
                        add->content.data, add->content.len);
    if (ask)
        analysis_attribute(analysis,
                           &(struct question){.tool = ask->tool,
                                              .arg = ask->arg,
                                              .target = ask->target,
                                              .cwd = *ask->cwd ? ask->cwd : NULL,
                                              .home = *ask->home ? ask->home : NULL},
                           &findings);
    return answer(&findings);
}

/* The broker then starts another worker, and spares it the document that took too long. */
static void give_up(int signal_number UNUSED)
{
    _exit(EXIT_FAILURE);
}

static void lock_down(void)
{
    prctl(PR_SET_NAME, "portero-content");
    signal(SIGPROF, give_up);
    lockdown_memory();
#ifndef __SANITIZE_ADDRESS__
    /* If this fails, a lower limit is already in force. */
    setrlimit(RLIMIT_AS, &(struct rlimit){1024 * MIB, 1024 * MIB});
#endif
    lockdown_capabilities(NULL, 0);
    lockdown_syscalls(allowed_calls, COUNT(allowed_calls));
}

int main(void)
{
    extract_start();
    lock_down();
    for (struct analysis *analysis = analysis_new();;) {
        AUTO_MESSAGE Portero__ContentOrder *order =
            wire_receive(WORKER_SOCKET_FD, &portero__content_order__descriptor, MAX_ORDER, NULL);
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = ORDER_SECONDS}, NULL);
        if (!order || obey(analysis, order) < 0)
            return 0;
    }
}
