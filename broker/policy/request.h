/* A request in the form that `decide` takes, whichever way it arrived. */
#pragma once

#include "broker/policy/grant.h"

struct request {
    enum tool_id id;
    char *tool;       /* as asked */
    char *arg;        /* as asked: the arguments in one line. For mail, the recipients */
    char *target;     /* as resolved */
    struct list args; /* as asked, one by one */
    char *invalid;    /* why it could not be understood, or NULL */
    const char *jail; /* the tool whose jail asks, or NULL; borrowed */
    bool sealed;      /* all that it can send is already fixed */

    char *path; /* fs.*, and net.connect to unix:PATH. Absolute and clean */
    bool is_folder;
    bool by_mount;  /* an ordinary program's own open, which only reaches what is mounted */
    bool observed;  /* seen by the witness: nobody can be asked, and nothing is handed out */
    bool by_person; /* `portero allow`: decided as if its tool were under `ask` */
    bool reads_too; /* a write that a program waits for: adding it adds fs.read as well */

    struct url url; /* web.*, and net.connect to HOST:PORT */
    char *method;
    bool has_body;
    bool fetches; /* a POST with which git or LFS only reads, so that web.get serves it too */

    struct list recipients; /* of a mail: bare addresses */
};

/* Reads the arguments of a call, as agent.proto lists them. Pure, so `path` is only lexical. It
 * cannot fail: what is wrong ends up in `invalid`. */
void request_parse(struct request *request, const char *tool, char *const *args, size_t count,
                   const char *cwd, const char *home);

/* An HTTP request that the proxy met: web.get if it is GET or HEAD without a body, else
 * web.request. */
void request_parse_http(struct request *request, const char *method, const char *url,
                        bool has_body);

/* Puts what the file system says in the place of the lexical path, and of `target`. */
void request_set_path(struct request *request, const char *real, bool is_folder);

void request_free(struct request *request);

char *words_join(const struct list *words, const char *between); /* the caller frees it */

/* One bare address, which is safe in a header and in an SMTP command. */
bool address_is_valid(const char *address);
bool method_is_valid(const char *method);

/* Whether a command's first word is a whole line, such as "git status". */
bool program_is_shell_line(const char *program);
