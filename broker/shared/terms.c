#include "broker/shared/terms.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "proto/wire.h"

/* Not PR_SET_PDEATHSIG, which is forgotten at each change of ids. */
static bool take_tether(void)
{
    if (fcntl(TETHER_FD, F_SETOWN, getpid()) < 0 || fcntl(TETHER_FD, F_SETSIG, SIGTERM) < 0 ||
        fcntl(TETHER_FD, F_SETFL, O_ASYNC) < 0)
        return false;
    if (poll(&(struct pollfd){.fd = TETHER_FD}, 1, 0) != 0)
        _exit(EXIT_PORTERO);
    return true;
}

const Portero__Terms *terms_accept(void)
{
    const Portero__Terms *terms =
        wire_receive(TERMS_FD, &portero__terms__descriptor, 8 * MIB, NULL);

    close(TERMS_FD);
    if (!terms || setresuid(terms->spare_uid, (uid_t)-1, (uid_t)-1) < 0 || !take_tether())
        die("this program is started by `portero daemon`");
    return terms;
}
