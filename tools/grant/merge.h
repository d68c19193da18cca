/* How the layers of a grant combine, as JSON that has been read and found valid. */
#pragma once

#include "broker/shared/document.h"

/* A layer on top of what it extends: lists add up, limits are replaced one by one, and any other
 * key as a whole. */
void merge_layer(json_t *whole, json_t *layer);

/* Of a limit, a witness mode or a switch that restricts. The stricter of two has more. */
json_int_t setting_strictness(const json_t *value);

/* Profiles that are named side by side are peers, and none may loosen another. Each is merged
 * between peers_before() and peers_after(). */
struct peers {
    json_t *settings;         /* of the earlier peers, while the next is merged */
    size_t first[2], next[2]; /* where their patterns start in `deny` and `protect`, and its do */
};

struct peers peers_begin(const json_t *whole);
void peers_before(struct peers *peers, json_t *whole);
/* Returns the layer that restores what the last peer loosened, or NULL after a fault. */
json_t *peers_after(const struct peers *peers, const json_t *whole, struct fault *fault);
void peers_free(struct peers *peers);
#define AUTO_PEERS __attribute__((cleanup(peers_free)))
