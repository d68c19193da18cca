/* Stands in for a sub-agent towards its caller, as `portero run` does for an agent on the host. It
 * checks nothing: a grant that is wrong or too wide is the broker's to refuse and record. */
#include "tools/inside/sub_agent.h"

#include <fcntl.h>

#include "proto/io.h"
#include "proto/json_values.h"
#include "tools/grant/merge.h"
#include "tools/inside/inside.h"
#include "tools/run/signals.h"

static struct relay relay; /* threads use both until the process exits */
static struct signals signals;

/* The grant as it was written, unless flags add to it. As on the host, they add to the default
 * grant if there is no other. */
static ProtobufCBinaryData grant_text(const struct run_options *options)
{
    const struct list *profiles = grant_flag_values(&options->flags, FLAG_PROFILE);
    ProtobufCBinaryData text = options->launch.grant_text;
    struct fault fault;

    if (!options->has_grant)
        text = wire_bytes(profiles->count ? "{}" : "{\"extends\": \"default\"}");
    if (!grant_flags_first_addition(&options->flags) && !profiles->count && !options->launch.stage)
        return text;
    AUTO_DOCUMENT json_t *whole = document_load(text.data, text.len, "the grant", &fault);
    if (!whole)
        die("%s", fault.text);
    for (enum grant_flag flag = FLAG_READ; flag < FLAG_PROFILE; flag++) {
        AUTO_DOCUMENT json_t *layer = grant_flag_layer(&options->flags, flag);
        const char *key;
        json_t *value;
        json_object_foreach (layer, key, value)
            if (json_object_get(whole, key) &&
                json_typeof(json_object_get(whole, key)) != json_typeof(value))
                die("the grant: --%s cannot add to its \"%s\", which is of the wrong type",
                    grant_flag_name(flag), key);
        merge_layer(whole, layer);
    }
    for (size_t i = 0; i < profiles->count; i++) {
        if (!equal(profiles->items[i], "default") || json_object_get(whole, "extends"))
            die("--profile %s: a capsule cannot read profiles; write the grant out",
                profiles->items[i]);
        document_set(whole, "extends", document_string("default"));
    }
    if (options->launch.stage)
        document_set(whole, "stage", json_true());
    return wire_bytes(document_dump(whole, false));
}

static void write_event(int fd, struct buf *line, const portero_call *call)
{
    if (getenv("PORTERO_RUN"))
        json_add_text(line, "run", getenv("PORTERO_RUN"));
    if (call->seq)
        json_add_uint(line, "seq", call->seq);
    json_end_object(line);
    buf_add_byte(line, '\n');
    if (fd >= 0 && write_all(fd, line->data, line->length) < 0 && !relay_reader_left(errno))
        die("cannot write to --status-fd %d: %s", fd, strerror(errno));
}

static void write_start(int fd, const portero_call *call)
{
    AUTO_BUF struct buf line = BUF(MIB);

    json_begin_object(&line, NULL);
    json_add_text(&line, "event", "start");
    json_add_text(&line, "agent", call->said);
    write_event(fd, &line, call);
}

static _Noreturn void leave(int fd, const portero_call *call, int status, const char *error)
{
    AUTO_BUF struct buf line = BUF(MIB);

    json_begin_object(&line, NULL);
    json_add_text(&line, "event", "exit");
    json_add_int(&line, "status", status);
    if (*error)
        json_add_text(&line, "error", error);
    if (outcome_refuses(call->outcome)) {
        json_add_text(&line, "outcome", portero_call_outcome(call));
        json_add_text(&line, "rule", call->rule);
    }
    write_event(fd, &line, call);
    _exit(status);
}

static void on_stopped(void)
{
    signals_command_stopped(&signals);
}

static _Noreturn void follow(portero_call *call, int status_fd)
{
    struct fault loss = {0};
    int broker = fcntl(call->broker, F_DUPFD_CLOEXEC, 3); /* the call closes its own at the end */

    if (broker < 0)
        die("cannot keep the broker's socket: %s", strerror(errno));
    signals.to_sub_agent = true;
    signals_watch(&signals, &relay, broker, status_fd);
    signals.started = true;
    write_start(status_fd, call);
    relay_start(&relay, &call->fds);

    int status = client_await(call) < 0 ? EXIT_PORTERO : call->status;
    const char *error = portero_call_message(call);
    signals_run_ended(&signals, status);
    bool lost = relay_finish(&relay, status > 128 || *error, &loss) < 0;
    if (*error)
        complain("%s", error);
    if (lost)
        complain("%s", loss.text);
    leave(status_fd, call, lost ? relay_status_after_loss(status) : status,
          *error ? error : loss.text);
}

/* Until it has started, a signal ends this process, which withdraws the call. */
void sub_agent_run(struct run_options *options)
{
    const Portero__Launch *launch = &options->launch;
    portero_call *call = inside_call_new("agent.run", launch->argv);
    ProtobufCBinaryData grant = grant_text(options);

    relay_plan(&relay);
    uint8_t *streams = xcalloc(portero__streams__get_packed_size(&relay.streams), 1);
    call->streams = (ProtobufCBinaryData){portero__streams__pack(&relay.streams, streams), streams};
    call->on_stopped = on_stopped;
    call->environment = launch->environment;
    if (chdir(launch->cwd) < 0)
        die("cannot enter %s: %s", launch->cwd, strerror(errno));
    int result = client_ask(call, call->tool, call->args, call->arg_count, grant);
    if (result == 0 && call->handle == PORTERO__REPLY__HANDLE__STREAMS)
        follow(call, options->status_fd);

    complain("%s", portero_call_message(call));
    if (call->outcome == OUTCOME_OUT_OF_SCOPE && !options->has_grant)
        complain("without --grant, a sub-agent gets the working directory to read and write");
    leave(options->status_fd, call, result == 0 ? call->status : EXIT_PORTERO,
          portero_call_message(call));
}
