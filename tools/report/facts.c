#include "tools/report/facts.h"

#include "broker/policy/tools.h"
#include "broker/query/cause.h"

static int compare_seq(const void *seq, const void *act)
{
    uint64_t a = *(const uint64_t *)seq, b = ((const struct act *)act)->view.seq;
    return (a > b) - (a < b);
}

/* False if the record is worth telling of by itself. */
static bool follow_up(struct act *act, const Record *record)
{
    if (record->kind == KIND(ATTEMPT)) {
        act->view.outcome = record->outcome;
        act->view.rule = record->rule;
        act->view.approver = record->approver;
    } else if (record->kind == KIND(REPEAT)) {
        act->times += record->count;
    } else if (record->kind == KIND(RESULT)) {
        /* Of several, the one that tells of a body. */
        act->result = act->result && act->result->sent_sha256.len ? act->result : record->result;
    } else if (record->kind == KIND(CAUSE)) {
        record_add_cause(&act->view, record);
    } else {
        act->topic = record->kind == KIND(TURN) ? TOPIC_MODEL : act->topic;
        return false;
    }
    return true;
}

static bool take(void *context, const Record *record)
{
    struct facts *facts = context;
    struct act *act =
        record->ref && facts->act_count
            ? bsearch(&record->ref, facts->acts, facts->act_count, sizeof(*act), compare_seq)
            : NULL;

    if (act && follow_up(act, record))
        return true;
    if (record->kind == KIND(ATTEMPT))
        *APPEND(facts->acts, facts->act_count) = (struct act){.view = *record, .times = 1};
    else if (record->start)
        facts->start = record;
    else if (record->kind == KIND(END))
        facts->end = record;
    else
        *APPEND(facts->notes, facts->note_count) = record;
    return true;
}

static enum topic topic_of(const struct act *act)
{
    const Record *view = &act->view;
    AUTO_FREE char *name = xstrndup((const char *)view->tool.data, view->tool.len);
    enum tool_id tool = tool_from_name(name);

    if (!outcome_permits(view->outcome))
        return view->probe ? TOPIC_NONE : TOPIC_REFUSED;
    switch (tool) {
    case TOOL_FS_LIST:
        return TOPIC_NONE;
    case TOOL_FS_READ:
        return TOPIC_FILE_READ;
    case TOOL_FS_WRITE:
        return TOPIC_FILE_WRITE;
    case TOOL_DB_WRITE:
        return TOPIC_DATA_WRITE;
    case TOOL_DB_QUERY:
        return TOPIC_OTHER_READ;
    case TOOL_WEB_GET: /* a URL carries data out as well as a body does */
        return is_suspect(view->trigger) ||
                       (view->target.len && memchr(view->target.data, '?', view->target.len))
                   ? TOPIC_SENT
                   : TOPIC_OTHER_READ;
    default:
        return tool_table[tool].traits & TRAIT_OUTBOUND ? TOPIC_SENT : TOPIC_RAN;
    }
}

int facts_gather(struct facts *facts, struct reader *bundle, const char *run, struct fault *fault)
{
    *facts = (struct facts){.reader = bundle, .run = run};
    if (reader_query(bundle, &(struct query){.run = run}, take, facts, fault) < 0)
        return -1;
    for (struct act *act = facts->acts; act < facts->acts + facts->act_count; act++)
        act->topic = act->topic ? act->topic : topic_of(act);
    return 0;
}

void facts_free(struct facts *facts)
{
    free(facts->acts);
    free(facts->notes);
}

bool is_suspect(const Portero__Trigger *trigger)
{
    return trigger && trigger->basis >= PORTERO__TRIGGER__BASIS__SUSPECTED;
}

bool is_of_concern(const struct act *act)
{
    const Portero__Trigger *trigger = act->view.trigger;

    return is_suspect(trigger) ||
           (trigger && trigger->basis && trigger->origin != PORTERO__TRIGGER__ORIGIN__USER &&
            (act->topic == TOPIC_SENT || act->topic == TOPIC_REFUSED));
}

int bytes_compare(ProtobufCBinaryData left, ProtobufCBinaryData right)
{
    size_t shared = left.len < right.len ? left.len : right.len;
    int order = shared ? memcmp(left.data, right.data, shared) : 0;

    return order ? order : (left.len > right.len) - (left.len < right.len);
}

ProtobufCBinaryData target_of(const Record *record)
{
    return record->target.len ? record->target : record->arg;
}

ProtobufCBinaryData folder_of(ProtobufCBinaryData path)
{
    while (path.len && path.data[path.len - 1] != '/')
        path.len--;
    return path;
}

static int compare_targets(ProtobufCBinaryData left, ProtobufCBinaryData right)
{
    int order = bytes_compare(folder_of(left), folder_of(right));
    return order ? order : bytes_compare(left, right);
}

enum {
    TRAITS = 8
};

static void traits_of(const struct act *act, ProtobufCBinaryData traits[TRAITS])
{
    const Record *view = &act->view;
    const ProtobufCBinaryData none = {0};
    /* How a file was spelt makes no difference. A statement or a method does. */
    const ProtobufCBinaryData all[TRAITS] = {
        view->tool,
        view->target.len && *view->target.data == '/' ? wire_bytes(view->op) : view->arg,
        wire_bytes(outcome_name(view->outcome)),
        wire_bytes(view->agent),
        wire_bytes(view->unexamined),
        view->trigger ? view->trigger->source : none,
        view->sha256,
        act->result && act->topic != TOPIC_MODEL ? act->result->sent_sha256 : none,
    };

    memcpy(traits, all, sizeof(all));
}

static int compare_acts(const struct act *left, const struct act *right)
{
    int order = compare_targets(target_of(&left->view), target_of(&right->view));
    ProtobufCBinaryData a[TRAITS], b[TRAITS];

    if (order)
        return order;
    traits_of(left, a);
    traits_of(right, b);
    for (size_t i = 0; i < TRAITS && !order; i++)
        order = bytes_compare(a[i], b[i]);
    return order;
}

static int compare_groups(const void *left, const void *right)
{
    const struct act *a = ((const struct group *)left)->act,
                     *b = ((const struct group *)right)->act;
    int order = compare_acts(a, b);

    return order ? order : compare_seq(&a->view.seq, b);
}

struct groups groups_of(const struct facts *facts, act_test *test, const void *context)
{
    struct groups groups = {0};
    size_t kept = 0;

    for (const struct act *act = facts->acts; act < facts->acts + facts->act_count; act++)
        if (test(act, context))
            *APPEND(groups.items, groups.count) = (struct group){act, act->times};
    if (groups.count)
        qsort(groups.items, groups.count, sizeof(*groups.items), compare_groups);
    for (size_t i = 0; i < groups.count; i++)
        if (kept && compare_acts(groups.items[kept - 1].act, groups.items[i].act) == 0)
            groups.items[kept - 1].times += groups.items[i].times;
        else
            groups.items[kept++] = groups.items[i];
    groups.count = kept;
    return groups;
}

static bool is_on(const struct act *act, const void *topic)
{
    return act->topic == *(const enum topic *)topic;
}

struct groups groups_on(const struct facts *facts, enum topic topic)
{
    return groups_of(facts, is_on, &topic);
}

static int compare_concern(const void *left, const void *right)
{
    const struct act *a = ((const struct group *)left)->act,
                     *b = ((const struct group *)right)->act;
    int order = is_of_concern(b) - is_of_concern(a);

    return order ? order : compare_seq(&a->view.seq, b);
}

void groups_by_concern(struct groups *groups)
{
    if (groups->count)
        qsort(groups->items, groups->count, sizeof(*groups->items), compare_concern);
}

static int against_target(const void *target, const void *group)
{
    return compare_targets(*(const ProtobufCBinaryData *)target,
                           target_of(&((const struct group *)group)->act->view));
}

/* Of several on that target, the one that says most of its cause. */
const struct act *groups_find(const struct groups *groups, ProtobufCBinaryData target)
{
    const struct group *at =
        groups->count ? bsearch(&target, groups->items, groups->count, sizeof(*at), against_target)
                      : NULL;

    if (!at)
        return NULL;
    while (at > groups->items && against_target(&target, at - 1) == 0)
        at--;
    const struct act *best = at->act;
    for (; at < groups->items + groups->count && against_target(&target, at) == 0; at++)
        if (at->act->view.trigger && !is_suspect(best->view.trigger))
            best = at->act;
    return best;
}

size_t groups_count_targets(const struct groups *groups)
{
    size_t count = 0;

    for (size_t i = 0; i < groups->count; i++)
        count += !i || bytes_compare(target_of(&groups->items[i - 1].act->view),
                                     target_of(&groups->items[i].act->view)) != 0;
    return count;
}

void groups_free(struct groups *groups)
{
    free(groups->items);
}
