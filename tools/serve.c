/* `portero serve`: takes the port, and becomes portero-serve. */
#include <fcntl.h>
#include <getopt.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>

#include "broker/shared/url.h"
#include "proto/places.h"
#include "proto/text.h"
#include "tools/commands.h"
#include "tools/console/serve.h"

static const char help[] =
    "Usage: portero serve [--listen ADDR:PORT] [--host NAME]... [--store DIR | --system]\n"
    "Serves the console and its JSON API. Requests need the bearer token, which is in the file\n"
    "`token` in the state folder, or an approver's own from `portero token add`.\n"
    "\n"
    "  --listen ADDR:PORT  where to listen; 127.0.0.1:8808 by default, and port 0 takes any\n"
    "  --host NAME[:PORT]  a further Host to answer to, behind a tunnel or a reverse proxy\n"
    "  --store DIR         show a copy of a state folder, and change no byte of it\n"
    "  --system            as root: serve the system broker's store, as its account\n";

/* ADDR:PORT, [ADDR]:PORT, or a port alone. No name is looked up. */
static struct addrinfo *parse_address(const char *text)
{
    static const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                                          .ai_socktype = SOCK_STREAM};
    const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : text;
    size_t length = colon ? (size_t)(colon - text) : 0;
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';
    AUTO_FREE char *host = bracketed ? xstrndup(text + 1, length - 2) : xstrndup(text, length);
    struct addrinfo *found = NULL;
    uint64_t number;

    if (!text_to_number(port, UINT16_MAX, &number) ||
        getaddrinfo(*host && !equal(host, "localhost") ? host : "127.0.0.1", port, &hints, &found))
        return NULL;
    return found;
}

/* Leaves the socket at SERVE_LISTENER_FD, and in `address` the port that it got. */
static void take_port(struct addrinfo *address, const char *asked)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0);

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, address->ai_addr, &address->ai_addrlen) == 0 &&
        dup2(fd, SERVE_LISTENER_FD) >= 0) {
        if (fd != SERVE_LISTENER_FD)
            close(fd);
        return;
    }
    if (errno == EADDRINUSE)
        die("%s is already in use, perhaps by another `portero serve`; end that, or choose another "
            "port with --listen",
            asked);
    die("cannot listen on %s: %s; choose another address with --listen", asked, strerror(errno));
}

static void add_host(struct list *argv, const char *name, const char *port)
{
    AUTO_FREE char *host = xformat(strchr(name, ':') ? "[%s]" : "%s", name);

    list_take(argv, xformat("%s:%s", host, port));
    if (equal(port, "80"))
        list_add(argv, host);
}

/* Adds the URL to show, then the values of Host that name this address. */
static void add_names(struct list *argv, const struct addrinfo *address)
{
    char host[NI_MAXHOST], port[NI_MAXSERV];

    if (getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        die("cannot tell which port was taken");
    const char *shown = equal(host, "0.0.0.0") ? "127.0.0.1" : equal(host, "::") ? "::1" : host;

    list_take(argv, xformat(strchr(shown, ':') ? "http://[%s]:%s/" : "http://%s:%s/", shown, port));
    add_host(argv, shown, port);
    add_host(argv, host, port);
    add_host(argv, "localhost", port);
    if (!host_is_loopback(host))
        complain("%s can be reached from other hosts, and the token would cross the network "
                 "unencrypted; prefer an SSH tunnel or a reverse proxy with TLS",
                 host);
}

static int usage_error(const char *problem, const char *what)
{
    complain("%s \"%s\"; see `portero serve --help`", problem, what);
    return EXIT_USAGE;
}

int command_serve(int argc, char **argv)
{
    static const struct option options[] = {
        {"listen", required_argument, NULL, 'l'},
        {"host", required_argument, NULL, 'H'},
        {"store", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *where = "127.0.0.1:8808", *store = "";
    AUTO_LIST struct list hosts = {0}, program = {0};

    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(help, stdout) < 0;
        if (option == '?')
            return usage_error("there is no option", argv[optind - 1]);
        if (option == ':' || !*optarg)
            return usage_error("a value must follow", argv[optind - (option == ':' ? 1 : 2)]);
        if (option == 'H' && strpbrk(optarg, "/ *"))
            return usage_error("--host takes NAME or NAME:PORT, and not", optarg);
        if (option == 'H')
            list_add(&hosts, optarg);
        else
            *(option == 'l' ? &where : &store) = optarg;
    }
    if (optind < argc)
        return usage_error("unexpected argument", argv[optind]);
    struct addrinfo *address = parse_address(where);
    if (!address)
        return usage_error("--listen takes an address and a port, such as 127.0.0.1:8808, and not",
                           where);

    take_port(address, where);
    list_take(&program, place_role("serve"));
    list_add(&program, store);
    add_names(&program, address);
    for (size_t i = 0; i < hosts.count; i++)
        list_add(&program, hosts.items[i]);
    execv(program.items[0], program.items);
    die("cannot start %s: %s", program.items[0], strerror(errno));
}
