/* portero-gitconfig: tells the broker whether the settings that git wants to write are harmless. It
 * trusts none of them, and holds nothing but its socket. */
#include "broker/shared/gitconfig_worker.h"

enum {
    BROKER_FD = 3
};

int main(void)
{
    gitconfig_serve(BROKER_FD);
}
