/* Combines the layers of a grant. Pure. docs/grant.md has the rule for each key. */
#include "tools/grant/merge.h"

static const char *const pattern_keys[] = {"deny", "protect"};

void merge_layer(json_t *whole, json_t *layer)
{
    const char *key;
    json_t *value, *element;
    size_t index;

    json_object_foreach (layer, key, value) {
        json_t *old = json_object_get(whole, key);
        if (equal(key, "$schema") || equal(key, "extends") || equal(key, "addOn"))
            continue;
        if (old && json_is_array(value)) {
            json_array_foreach (value, index, element)
                document_append(whole, key, json_incref(element));
        } else if (old && equal(key, "limits")) {
            merge_layer(old, value);
        } else {
            document_set(whole, key, document_made(json_deep_copy(value)));
        }
    }
}

static void count_patterns(const json_t *whole, size_t counts[2])
{
    for (size_t i = 0; i < COUNT(pattern_keys); i++)
        counts[i] = json_array_size(json_object_get(whole, pattern_keys[i]));
}

struct peers peers_begin(const json_t *whole)
{
    struct peers peers = {0};

    count_patterns(whole, peers.first);
    return peers;
}

void peers_free(struct peers *peers)
{
    json_decref(take_pointer(&peers->settings));
}

void peers_before(struct peers *peers, json_t *whole)
{
    static const char *const keys[] = {"limits", "witness", "fdsOnly", "undoMiB", "stage"};

    peers_free(peers);
    peers->settings = document_made(json_object());
    for (size_t i = 0; i < COUNT(keys); i++) {
        json_t *value = json_object_get(whole, keys[i]);
        if (value)
            document_set(peers->settings, keys[i], json_incref(value));
        json_object_del(whole, keys[i]);
    }
    count_patterns(whole, peers->next);
}

json_int_t setting_strictness(const json_t *value)
{
    const char *mode = json_string_value(value);

    if (mode)
        return equal(mode, "all") ? 3 : equal(mode, "paths") ? 2 : !equal(mode, "off");
    return json_is_number(value) ? -(json_int_t)json_number_value(value) : json_is_true(value);
}

/* Those of the earlier settings that the later ones lack or loosen. */
static json_t *stricter_of(json_t *earlier, const json_t *later)
{
    json_t *kept = document_made(json_object()), *value;
    const char *key;

    json_object_foreach (earlier, key, value) {
        const json_t *other = json_object_get(later, key);
        if (json_is_object(value))
            document_set(kept, key, stricter_of(value, other));
        else if (!other || setting_strictness(value) > setting_strictness(other))
            document_set(kept, key, json_incref(value));
    }
    return kept;
}

/* How many patterns from `start` on lead up to the last exception before `end`. */
static size_t through_exceptions(const json_t *patterns, size_t start, size_t end)
{
    while (end > start && *json_string_value(json_array_get(patterns, end - 1)) != '!')
        end--;
    return end - start;
}

/* The last pattern that matches decides, so the earlier peers' are repeated after an exception.
 * That cannot be done for exceptions of their own, unless both have them from a common base. */
static int repeat_patterns(json_t *layer, const char *key, const json_t *patterns, size_t first,
                           size_t next, struct fault *fault)
{
    size_t earlier = through_exceptions(patterns, first, next);
    size_t later = through_exceptions(patterns, next, json_array_size(patterns));
    bool shared = earlier == later;

    for (size_t i = 0; shared && i < earlier; i++)
        shared =
            json_equal(json_array_get(patterns, first + i), json_array_get(patterns, next + i));
    if (earlier && later && !shared)
        return fail(fault,
                    "two of the profiles make exceptions with \"!\" under \"%s\", and either could "
                    "lift the other's patterns; let one extend the other",
                    key);
    for (size_t i = first + earlier; later && i < next; i++)
        document_append(layer, key, json_incref(json_array_get(patterns, i)));
    return 0;
}

json_t *peers_after(const struct peers *peers, const json_t *whole, struct fault *fault)
{
    AUTO_DOCUMENT json_t *layer = stricter_of(peers->settings, whole);

    for (size_t i = 0; i < COUNT(pattern_keys); i++)
        if (repeat_patterns(layer, pattern_keys[i], json_object_get(whole, pattern_keys[i]),
                            peers->first[i], peers->next[i], fault) < 0)
            return NULL;
    return take_pointer(&layer);
}
