/* What the files of portero-sources share. It has one thread, and waits only in link_wait(), where
 * it goes on taking snapshots. So across that, a snapshot is held by its id and not by its address.
 */
#pragma once

#include "broker/shared/worker.h"
#include "broker/workers/sources/spool.h"
#include "proto/wire.h"
#include "proto/worker_sources.pb-c.h"

typedef Portero__SourcesEvent__Attempt Attempt;
typedef Portero__SourcesEvent__Source Source;

/* main.c: the link to the broker. */

extern const Portero__SourcesEvent__Setup *setup;

void link_note(const Portero__WorkerNote *note);
void link_want(const char *name, uint64_t ticket); /* late_take_opened() follows, in order */
void link_answer(const Portero__WorkerNote *answer, const char *excerpt);
int link_start_content_worker(void);         /* its socket, or -1 */
bool link_wait(int fd, int64_t deadline_ms); /* whether it became readable */

/* Overwrites stored secrets with '*'; with `formats`, well-known kinds of key too. */
void mask(void *bytes, size_t length, bool formats);

/* intake.c: turns what was read into snapshots and a hash. */

#define CHANGED "changed before it was copied"

enum {
    PIECE_OVERLAP = 4096, /* of two pieces of a text, so that a passage is whole in one of them */
};

struct reading {
    uint8_t sha256[SHA256_SIZE]; /* of all of it */
    bool has_hash;
    const char *unexamined;     /* why not all of it can be searched, or NULL */
    uint64_t first_id, last_id; /* its snapshots; 0 if it has none */
};

void intake_source(const Source *source, int *fd, struct reading *reading); /* may take the fd */
void intake_part(const Portero__NewPart *part);
void intake_argv(void);

/* Masks and keeps a piece of a text, unless the spool has it. Returns its id, or 0. */
uint64_t intake_piece(const struct snapshot *what, uint8_t *bytes, size_t length);
uint64_t intake_key(const void *bytes, size_t length); /* for tables; an agent cannot foresee it */

/* late.c: the reads of a flood, whose files are not open yet. Numbers are those of attempts. */

enum {
    LULL_MS = 100
};

void late_take(ProtobufCBinaryData reads, uint64_t event);
void late_take_opened(Source *source, int *fd); /* may take the fd */
void late_need(uint64_t number);                /* those before it are to wait for no lull */
bool late_precedes(uint64_t number);            /* one before it is still to be taken */
int late_ask(void);                /* for those that are due; returns when to call again, or -1 */
void late_end(void);               /* the run is ending, so most are given up */
uint64_t late_take_unhashed(void); /* how many were, since the last call */

/* input.c: the agent's stdin. */

void input_add(const Source *next);
void input_flush(void); /* what has come becomes a snapshot */
void input_end(void);   /* and its hash is put on record */

/* large.c: files of which only the start and the end have snapshots. */

void large_hold(const struct snapshot *what, int fd, int64_t size); /* takes the fd */
/* Takes snapshots of the places that hold a word. Returns how many bytes it searched. */
size_t large_search(const char *word, int64_t before_ns);

/* calls.c: which of the model's tool calls an attempt came of. */

struct tie {
    uint64_t turn; /* 0 if there is none */
    char *tool_call;
    const char *tied_by;
    bool is_named;
};

void calls_add(const Portero__NewPart *part);
bool calls_exist(void);
struct tie calls_tie(const Attempt *attempt, const struct list *words); /* free `tool_call` */

/* How a text would name the attempt's target, the most exact way first. */
void target_words(const Attempt *attempt, struct list *words);

/* content.c: the content worker. */

void content_forget(const struct snapshot *snapshot);
bool content_runs(void);
bool content_has(const struct snapshot *snapshot); /* or cannot be given it */
bool content_feed(uint64_t id);                    /* false if the worker ended over it */
Portero__ContentAnswer *content_ask(const Portero__ContentOrder__Ask *ask); /* or NULL */

/* inquiry.c: what to search for an attempt, and at what cost. */

enum effort {
    EFFORT_GLANCE, /* the newest sources that spell the target out, while little is going on */
    EFFORT_LOOK,   /* the same, until the allowance is spent */
    EFFORT_SEARCH, /* also the newest that do not, and on credit */
    EFFORT_ALL,    /* everything: the attempt waits for its record */
};

struct inquiry {
    const Attempt *attempt;
    const struct list *words;
    enum effort effort;
    uint64_t through_id; /* counts as read before, whatever the clock says */
    int64_t deadline_ms;
    bool was_skipped; /* set for want of time or a worker */
};

Portero__ContentAnswer *inquiry_run(struct inquiry *inquiry); /* NULL if there is nothing to say */

/* evidence.c: turns findings into triggers, and chooses what the store gets. */

struct evidence {
    Portero__WorkerNote note;
    Portero__Record record;
    Portero__Trigger *triggers[MAX_FINDINGS];
    size_t count;
    uint64_t best_id;    /* the first trigger's snapshot */
    const char *excerpt; /* its passage, borrowed from the answer */
};

void evidence_init(struct evidence *evidence, uint64_t ref); /* an empty CAUSE */
void evidence_free(struct evidence *evidence);
#define AUTO_EVIDENCE __attribute__((cleanup(evidence_free)))

/* `is_later`: the attempt is already on record. */
void evidence_add_answer(struct evidence *evidence, Portero__ContentAnswer *answer, bool is_later);
void evidence_blame_model(struct evidence *evidence); /* a trigger that has only that origin */
void evidence_add_reading(struct evidence *evidence, const struct reading *reading);

/* causes.c: the attempts that wait to be explained. */

void causes_add_reading(const Source *source, const struct reading *reading);
void causes_add_question(Attempt *attempt, uint64_t event); /* both take the attempt */
void causes_add_recorded(Attempt *attempt, uint64_t event);
void causes_sync(uint64_t event); /* those up to this event may go ahead */
void causes_note_unexamined(uint64_t id, const char *why);
void causes_count_lost(void); /* a source made room before it was searched */
bool causes_have_question(void);
bool causes_are_urgent(void); /* a question is ready */
bool causes_step(void);       /* false if there was nothing to do */
bool causes_finish(void);     /* the run is ending; true once nothing is left */
