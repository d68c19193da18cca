/* portero-content: the worker that finds which text that a run has read led to an attempt. It
 * trusts none of it, and holds nothing but its socket. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "broker/shared/examination.h"
#include "broker/workers/content/explain.h"
#include "broker/workers/content/extract.h"
#include "proto/lockdown.h"
#include "proto/wire.h"
#include "proto/worker_content.pb-c.h"

enum {
    MAX_ORDER = DOCUMENT_MAX_SIZE + 1024 * 1024,
    ORDER_SECONDS = 3, /* of processor time */
};

static const int allowed_calls[] = {SCMP_SYS(setitimer)};

static Portero__ContentAnswer__Finding message_of(const struct finding *finding, uint64_t result_id)
{
    Portero__ContentAnswer__Finding message = PORTERO__CONTENT_ANSWER__FINDING__INIT;

    message.id = finding->id;
    message.offset = finding->offset;
    message.length = finding->length;
    message.basis = finding->basis;
    message.signs = finding->signs.items;
    message.n_signs = finding->signs.count;
    message.excerpt = finding->excerpt;
    message.result_id = result_id;
    return message;
}

static int answer(const struct explanation *explanation, const char *unexamined)
{
    Portero__ContentAnswer message = PORTERO__CONTENT_ANSWER__INIT;
    Portero__ContentAnswer__Finding items[MAX_FINDINGS], *list[MAX_FINDINGS];
    Portero__ContentAnswer__Finding first = message_of(explanation->first.items, 0);

    for (size_t i = 0; i < explanation->findings.count; i++) {
        items[i] = message_of(&explanation->findings.items[i], explanation->result_ids[i]);
        list[i] = &items[i];
    }
    message.findings = list;
    message.n_findings = explanation->findings.count;
    message.origin = explanation->origin;
    message.first = explanation->first.count ? &first : NULL;
    message.unexamined = (char *)unexamined;
    return wire_send(WORKER_SOCKET_FD, &message.base, NULL, 0);
}

static const char *add_document(struct library *library, const Portero__ContentOrder__Add *add)
{
    const char *media_type = *add->media_type ? add->media_type : NULL;

    library_note(library, add);
    return extract_and_add(library_analysis(library), add->id, add->name,
                           add->unparsed ? ANALYSIS_UNPARSED : media_type, add->content.data,
                           add->content.len);
}

static int obey(struct library *library, const Portero__ContentOrder *order)
{
    __attribute__((cleanup(explanation_free))) struct explanation explanation = {0};

    for (size_t i = 0; i < order->n_forget; i++)
        library_forget(library, order->forget[i]);
    const char *unexamined = order->add ? add_document(library, order->add) : NULL;
    if (order->ask)
        library_explain(library, order->ask, &explanation);
    return answer(&explanation, unexamined);
}

/* Another worker is then started, and spared the document that took too long. */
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
    for (struct library *library = library_new();;) {
        AUTO_MESSAGE Portero__ContentOrder *order =
            wire_receive(WORKER_SOCKET_FD, &portero__content_order__descriptor, MAX_ORDER, NULL);
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = ORDER_SECONDS}, NULL);
        if (!order || obey(library, order) < 0)
            return 0;
    }
}
