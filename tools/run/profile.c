#include "tools/run/profile.h"

#include "broker/policy/request.h"
#include "broker/shared/daemon_socket.h"
#include "proto/wire.h"

void profile_name_own(Portero__Launch *launch, const struct grant_flags *given)
{
    const struct list *names = grant_flag_values(given, FLAG_PROFILE);

    if (names->count)
        launch->profile = words_join(names, ",");
    else if (!*launch->grant_path && !launch->grant_text.len)
        launch->profile = "default";
}

/* They go in `read`, which the system broker of any release refuses. A variable's value does not.
 */
static void report_additions(Portero__Launch launch, const struct grant_flags *given)
{
    Portero__FromCaller message = PORTERO__FROM_CALLER__INIT;
    AUTO_BUF struct buf words = BUF(64 * KIB);
    AUTO_CLOSE int broker = daemon_dial(daemon_socket_path());

    if (broker < 0)
        return;
    daemon_require_root(broker, daemon_socket_path());
    for (enum grant_flag flag = FLAG_READ; flag < FLAG_END; flag++) {
        const struct list *values = grant_flag_values(given, flag);
        for (size_t i = flag == FLAG_PROFILE; i < values->count; i++)
            buf_format(&words, "%s--%s %.*s", words.length ? " " : "", grant_flag_name(flag),
                       (int)strcspn(values->items[i], flag == FLAG_ENV ? "=" : ""),
                       values->items[i]);
    }
    launch.read = (char *[]){(char *)buf_text(&words)};
    launch.n_read = 1;
    message.body_case = PORTERO__FROM_CALLER__BODY_LAUNCH;
    message.launch = &launch;
    if (wire_send(broker, &message.base, NULL, 0) == 0)
        wire_free(&(void *){wire_receive(broker, &portero__to_caller__descriptor, MIB, NULL)});
}

void profile_name_system(Portero__Launch *launch, const struct grant_flags *given)
{
    const struct list *names = grant_flag_values(given, FLAG_PROFILE);
    const char *addition = grant_flags_first_addition(given);

    if (names->count)
        launch->profile = names->items[0];
    if (addition || names->count > 1)
        report_additions(*launch, given);
    if (addition)
        die("a system profile can only be narrowed, with --grant; --%s would add to it", addition);
    if (names->count > 1)
        die("a system profile can only be narrowed, with --grant; a second --profile would add to "
            "it. An administrator can write one that extends both");
}
