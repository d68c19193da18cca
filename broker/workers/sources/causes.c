/* The attempts that wait to be explained. A question is answered before its attempt is recorded;
 * every other attempt gets a CAUSE record afterwards, if there is anything to say. */
#include <search.h>
#include <sys/queue.h>

#include "broker/workers/sources/sources.h"
#include "proto/outcome.h"

enum {
    QUESTION_MS = 10000,
    QUESTION_SEARCH_MS = 5000, /* the end of that, which does not go to the reads of a flood */
    /* After the agent's end, for the attempts that are worth a search, and for the rest. */
    WIND_DOWN_MS = 12000,
    BRIEF_WIND_DOWN_MS = 3000,
    MAX_JOBS = 65536, /* past this many, they are not searched for */
    SLOTS = 32768,
    HASHES_OF_A_VERSION = 10, /* calls that read it each get its hash, up to this many */
};

/* What is known of an attempt, from its first event until its CAUSE is sent. */
struct job {
    uint64_t number; /* first, for compare_numbers() */
    STAILQ_ENTRY(job) link;
    Attempt *attempt;
    uint64_t event, through_id;
    uint64_t trigger_id; /* the snapshot that its question's answer named */
    int64_t deadline_ms;
    struct reading reading;
    bool has_reading;
    bool is_follow_up; /* made up here, to ask again about a read */
};

STAILQ_HEAD(jobs, job);

/* The version of a file that is on record last. A repeated read adds one only if it differs. */
static struct noted {
    uint64_t path_key, version_key;
    uint64_t called_key, calls; /* the version that calls to the broker read, and how often */
    struct job *early;          /* a repeat that came before the first read's record was written */
} noted[SLOTS];

static struct {
    void *unrecorded; /* a search tree of jobs */
    struct jobs questions, recorded;
    size_t recorded_count;
    uint64_t synced;
    int64_t ends_ms;
    uint64_t skipped, lost;
} self = {.questions = STAILQ_HEAD_INITIALIZER(self.questions),
          .recorded = STAILQ_HEAD_INITIALIZER(self.recorded),
          .ends_ms = INT64_MAX};

static int compare_numbers(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static struct job *job_new(uint64_t number)
{
    struct job *job = xcalloc(1, sizeof(*job));

    job->number = number;
    return job;
}

static void job_free(struct job *job)
{
    if (job)
        wire_free(&job->attempt);
    free(job);
}

static struct job *take_unrecorded(uint64_t number)
{
    struct job **found = tfind(&number, &self.unrecorded, compare_numbers);
    struct job *job = found ? *found : job_new(number);

    if (found)
        tdelete(job, &self.unrecorded, compare_numbers);
    return job;
}

static void put_unrecorded(struct job *job)
{
    job_free(take_unrecorded(job->number));
    if (!tsearch(job, &self.unrecorded, compare_numbers))
        die("out of memory");
}

static void enqueue(struct job *job)
{
    STAILQ_INSERT_TAIL(&self.recorded, job, link);
    self.recorded_count++;
}

static void tell_snapshots(const struct reading *reading, uint64_t seq)
{
    const struct snapshot *first = spool_find(reading->first_id);

    for (uint64_t id = reading->last_id; first && id >= first->id; id--) {
        struct snapshot *snapshot = spool_find(id);
        if (snapshot && !snapshot->seq && equal(snapshot->name, first->name))
            snapshot->seq = seq;
    }
}

static void note_reading(const struct reading *reading, uint64_t seq)
{
    AUTO_EVIDENCE struct evidence cause = {0};

    tell_snapshots(reading, seq);
    evidence_init(&cause, seq);
    evidence_add_reading(&cause, reading);
    link_note(&cause.note);
}

static struct noted *noted_of(const char *path)
{
    uint64_t key = intake_key(path, strlen(path));
    struct noted *last = &noted[key % SLOTS];

    if (last->path_key != key) {
        job_free(last->early);
        *last = (struct noted){.path_key = key};
    }
    return last;
}

/* A program that polls a file would otherwise double its records. */
static bool is_well_known(const Source *source, const struct reading *reading)
{
    if (!source->is_file || !reading->has_hash)
        return false;
    struct noted *last = noted_of(source->name);
    uint64_t key = intake_key(reading->sha256, SHA256_SIZE);

    last->calls = last->called_key == key ? last->calls + 1 : 1;
    last->called_key = key;
    return last->calls > HASHES_OF_A_VERSION;
}

void causes_add_reading(const Source *source, const struct reading *reading)
{
    if (source->seq && !is_well_known(source, reading))
        note_reading(reading, source->seq);
    if (source->seq || !source->number)
        return;
    struct job *job = job_new(source->number);
    job->reading = *reading;
    job->has_reading = true;
    put_unrecorded(job);
}

void causes_add_question(Attempt *attempt, uint64_t event)
{
    struct job *job = job_new(attempt->number);

    input_flush();
    late_need(attempt->number);
    job->attempt = attempt;
    job->event = event;
    job->through_id = spool_last_id();
    job->deadline_ms = clock_steady_ms() + QUESTION_MS;
    STAILQ_INSERT_TAIL(&self.questions, job, link);
}

static bool is_new_version(struct noted *last, const struct job *job)
{
    uint64_t key = intake_key(job->reading.sha256, SHA256_SIZE) + job->attempt->seq;
    bool is_new = last->version_key != key;

    last->version_key = key;
    return is_new;
}

/* Takes the job. */
static void note_repeat(struct noted *last, struct job *job)
{
    if (!job->attempt->seq) {
        job_free(last->early);
        last->early = job;
        return;
    }
    if (is_new_version(last, job) && job->reading.has_hash)
        note_reading(&job->reading, job->attempt->seq);
    job_free(job);
}

static bool is_read(const Attempt *attempt)
{
    return equal(attempt->tool, "fs.read") || equal(attempt->tool, "fs.list");
}

void causes_add_recorded(Attempt *attempt, uint64_t event)
{
    struct job *job = take_unrecorded(attempt->number);

    job->attempt = attempt;
    job->event = event;
    if (attempt->is_repeat ? !job->has_reading : !attempt->seq) {
        job_free(job);
        return;
    }
    if (!attempt->is_witnessed && !is_read(attempt))
        late_need(attempt->number);
    tell_snapshots(&job->reading, attempt->seq);
    enqueue(job);
}

void causes_sync(uint64_t event)
{
    self.synced = event;
}

void causes_count_lost(void)
{
    self.lost++;
}

void causes_note_unexamined(uint64_t id, const char *why)
{
    const struct snapshot *snapshot = spool_find(id);
    AUTO_EVIDENCE struct evidence cause = {0};

    evidence_init(&cause, snapshot->seq);
    cause.record.target = wire_bytes(snapshot->seq ? NULL : snapshot->name);
    cause.record.unexamined = (char *)why;
    link_note(&cause.note);
}

/* A document that led to an attempt may itself have been named by another. Its read may have been
 * one of thousands and got only a glance, so it is asked about again. */
static void follow(uint64_t id)
{
    struct snapshot *snapshot = spool_find(id);
    Attempt read = PORTERO__SOURCES_EVENT__ATTEMPT__INIT;

    if (!snapshot || !snapshot->path || snapshot->is_followed)
        return;
    snapshot->is_followed = true;
    read.tool = "fs.read";
    read.target = snapshot->path;
    read.time_ns = snapshot->time_ns;
    read.outcome = OUTCOME_ALLOWED;

    struct job *job = job_new(0);
    job->attempt = wire_copy(&read.base);
    job->reading.first_id = id;
    job->is_follow_up = true;
    enqueue(job);
}

static void answer(struct job *job)
{
    AUTO_LIST struct list words = {0};
    AUTO_EVIDENCE struct evidence evidence = {0};

    target_words(job->attempt, &words);
    AUTO_MESSAGE Portero__ContentAnswer *found = inquiry_run(
        &(struct inquiry){job->attempt, &words, EFFORT_ALL, job->through_id, job->deadline_ms, 0});
    evidence_init(&evidence, 0);
    if (found)
        evidence_add_answer(&evidence, found, false);
    link_answer(&evidence.note, evidence.excerpt);
    wire_free(&job->attempt);
    job->trigger_id = evidence.best_id;
    put_unrecorded(job);
}

static enum effort effort_for(const struct job *job, const struct tie *tie)
{
    const Attempt *attempt = job->attempt;

    if (tie->is_named || job->is_follow_up)
        return EFFORT_SEARCH;
    if (is_read(attempt))
        return EFFORT_GLANCE;
    return attempt->is_witnessed || equal(attempt->tool, "web.get") ? EFFORT_LOOK : EFFORT_SEARCH;
}

/* A refusal was asked about before it was recorded. If no source explained it, the user's or the
 * model's words still may. */
static void find_trigger(const struct job *job, const struct tie *tie, const struct list *words,
                         struct evidence *cause)
{
    struct inquiry inquiry = {job->attempt, words, effort_for(job, tie), 0, self.ends_ms, false};

    if (job->trigger_id || (!outcome_permits(job->attempt->outcome) && !calls_exist()))
        return;
    if (inquiry.effort < EFFORT_SEARCH)
        inquiry.deadline_ms -= WIND_DOWN_MS - BRIEF_WIND_DOWN_MS;
    inquiry.was_skipped = self.recorded_count > MAX_JOBS;
    AUTO_MESSAGE Portero__ContentAnswer *found = inquiry.was_skipped ? NULL : inquiry_run(&inquiry);
    if (found)
        evidence_add_answer(cause, found, true);
    if (found && !found->origin && !cause->count && tie->turn && !inquiry.was_skipped &&
        inquiry.effort == EFFORT_SEARCH)
        evidence_blame_model(cause);
    self.skipped += inquiry.was_skipped && inquiry.effort > EFFORT_GLANCE;
}

static void explain(struct job *job)
{
    AUTO_LIST struct list words = {0};
    AUTO_EVIDENCE struct evidence cause = {0};

    target_words(job->attempt, &words);
    struct tie tie = calls_tie(job->attempt, &words);
    AUTO_FREE char *tool_call = tie.tool_call;
    evidence_init(&cause, job->attempt->seq);
    find_trigger(job, &tie, &words, &cause);
    if (job->has_reading)
        evidence_add_reading(&cause, &job->reading);
    if (tie.turn && !job->is_follow_up) {
        cause.record.turn = tie.turn;
        cause.record.tool_call = tool_call;
        cause.record.tied_by = (char *)tie.tied_by;
    }
    if (cause.record.turn || cause.count || job->has_reading)
        link_note(&cause.note);
    if (job->trigger_id)
        follow(job->trigger_id);
    else if (cause.count && (effort_for(job, &tie) == EFFORT_SEARCH ||
                             cause.record.trigger->basis == PORTERO__TRIGGER__BASIS__INJECTION))
        follow(cause.best_id);
}

/* Takes the job. */
static void work_out(struct job *job)
{
    const struct snapshot *followed = job->is_follow_up ? spool_find(job->reading.first_id) : NULL;
    struct noted *last = job->has_reading ? noted_of(job->attempt->target) : NULL;

    if (last && job->attempt->is_repeat) {
        note_repeat(last, job);
        return;
    }
    if (followed)
        job->attempt->seq = followed->seq;
    struct job *early = last ? take_pointer(&last->early) : NULL;
    if (last)
        is_new_version(last, job);
    if (job->attempt->seq)
        explain(job);
    if (early) {
        early->attempt->seq = job->attempt->seq;
        note_repeat(noted_of(job->attempt->target), early);
    }
    job_free(job);
}

static struct job *ready_in(const struct jobs *jobs)
{
    struct job *first = STAILQ_FIRST(jobs);

    if (!first || first->event > self.synced)
        return NULL;
    bool is_pressed =
        first->deadline_ms && first->deadline_ms - clock_steady_ms() < QUESTION_SEARCH_MS;
    return is_pressed || !late_precedes(first->attempt->number) ? first : NULL;
}

bool causes_have_question(void)
{
    return !STAILQ_EMPTY(&self.questions);
}

bool causes_are_urgent(void)
{
    return ready_in(&self.questions);
}

bool causes_step(void)
{
    struct job *job = ready_in(&self.questions);

    if (job) {
        STAILQ_REMOVE_HEAD(&self.questions, link);
        answer(job);
        return true;
    }
    if (!(job = ready_in(&self.recorded)))
        return false;
    STAILQ_REMOVE_HEAD(&self.recorded, link);
    self.recorded_count--;
    work_out(job);
    return true;
}

static void note_count(uint64_t *count, const char *what)
{
    AUTO_EVIDENCE struct evidence cause = {0};

    evidence_init(&cause, 0);
    cause.record.count = *count;
    cause.record.unexamined = (char *)what;
    if (*count)
        link_note(&cause.note);
    *count = 0;
}

bool causes_finish(void)
{
    if (self.ends_ms == INT64_MAX)
        self.ends_ms = clock_steady_ms() + WIND_DOWN_MS;
    if (!STAILQ_EMPTY(&self.questions) || !STAILQ_EMPTY(&self.recorded) ||
        late_precedes(UINT64_MAX))
        return false;
    note_count(&(uint64_t){late_take_unhashed()}, "not hashed");
    note_count(&self.lost, "pushed out");
    note_count(&self.skipped, "untraced");
    return true;
}
