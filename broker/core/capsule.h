/* The broker's side of a capsule: the agent's own, or a jail. */
#pragma once

#include "broker/core/run.h"
#include "proto/buf.h"

/* A listener inside a capsule, on which the proxy accepts directly. */
struct door {
    enum door_kind {
        DOOR_PROXY,  /* the HTTP proxy that the environment names */
        DOOR_WEB,    /* stands in for web hosts on `port`: TLS or plain HTTP, as to the origin */
        DOOR_TUNNEL, /* stands in for the net.connect target `target` */
        DOOR_NAMES,  /* the name server, over UDP */
    } kind;
    char *address; /* where it listens: an IP address, or a path */
    uint16_t port;
    char *target; /* HOST:PORT or unix:PATH */
    int listener;
};

struct capsule {
    LIST_ENTRY(capsule) link;
    struct run *run;
    uint32_t id; /* never reused in a run */
    const struct grant *grant;
    const struct grant_entry *jail_of; /* NULL for the agent's */
    int root;                          /* its file system, once it is up */
    int socket_table;                  /* a sock_diag socket of its network, or -1 */

    struct list argv, environment;
    char *cwd;
    struct door *doors;
    size_t door_count;
    struct buf trusted_certificates; /* PEM; a part's `prepare` fills it in */

    struct capsule_owner {
        /* The command is starting. The owner takes the far ends of stdin, stdout and stderr. */
        void (*on_start)(struct capsule *capsule, int streams[3]);
        /* Exactly once; the capsule is freed afterwards. `error` is NULL unless the command never
         * ran. */
        void (*on_exit)(struct capsule *capsule, int status, const char *error);
        void *context;
    } owner;

    struct capsule_inner *inner;
};

/* The agent's own. Its streams are as the launch asks, and go straight to the caller. */
struct capsule *capsule_start_agent(struct run *run, struct capsule_owner owner,
                                    struct fault *fault);

/* A fresh jail under `entry->jail`, an entry of the run's grant, with pipes for its streams; an
 * mcp.NAME jail's stdin is a socket. */
struct capsule *capsule_start_jail(struct run *run, const struct grant_entry *entry,
                                   char *const *argv, const char *cwd, struct capsule_owner owner,
                                   struct fault *fault);

/* Ends everything in it. `on_exit` follows from the loop, with status 137. */
void capsule_kill(struct capsule *capsule);

void capsule_signal(struct capsule *capsule, int number);

/* 0 for the agent's, else as launcher.proto counts jails. */
uint32_t capsule_jail_number(const struct capsule *capsule);
struct capsule *capsule_find(struct run *run, uint32_t id);
void capsule_set_variable(struct capsule *capsule, const char *name, const char *value);

/* Connects to a port on the capsule's loopback. `done` takes the socket, or gets -1. */
void capsule_dial(struct capsule *capsule, uint16_t port, void (*done)(void *context, int socket),
                  void *context);
