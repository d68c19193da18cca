/* What a record is about: the targets that it reached and the content that it names by hash, and
 * the keys under which a search finds them. Pure. Keys are part of the stored format. */
#pragma once

#include "proto/record.pb-c.h"
#include "proto/wire.h"

/* Returning true ends the walk, which then returns true. */
typedef bool subject_visitor(void *context, ProtobufCBinaryData subject);

bool record_any_target(const Portero__Record *record, subject_visitor *visit, void *context);
bool record_any_hash(const Portero__Record *record, subject_visitor *visit, void *context);

/* Whether `wanted` is the target or holds it, as a folder holds a file and a host a URL. */
bool target_is_within(ProtobufCBinaryData target, ProtobufCBinaryData wanted);

enum {
    KEY_PLACE = 0xff, /* the bits of a key that say where; the others are a fingerprint */
    HASH_KEY_SIZE = 4,
};

uint32_t key_of_target(ProtobufCBinaryData wanted); /* every target within it has this key */
uint32_t key_of_hash(const uint8_t start[HASH_KEY_SIZE]);
uint32_t key_of_uid(uint32_t uid);

/* Starts zeroed; free `items`. */
struct keys {
    uint32_t *items;
    size_t count;
};

void keys_add(struct keys *keys, uint32_t key, size_t place);
void keys_add_record(struct keys *keys, const Portero__Record *record, size_t place);

/* By fingerprint. Keys that were added in the order of their places stay in it. */
void keys_sort(struct keys *keys);
/* Of sorted keys, keeps the first and the last place of each fingerprint. */
void keys_thin(struct keys *keys);
