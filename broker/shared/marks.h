/* Marks let a process recognise the stored values without holding them: for each form of a value,
 * its length, a 16-bit hash of its first bytes, and a salted hash of all of it.
 *
 * They are one file that is rewritten in place, so that a confined reader with nothing but a
 * descriptor sees each change. A checksum tells it when it met a write half-way. */
#pragma once

#include "proto/fault.h"

#define MARKS_FILE "secret-marks"
#define MARKS_FORMAT "marks 1"

enum {
    VALUE_MAX_LENGTH = 8192,
    FORM_MIN_LENGTH = 8, /* anything shorter turns up by chance; only the value itself may be */
    FORM_MAX_LENGTH = 3 * VALUE_MAX_LENGTH,
    MAX_MARKS = 65536,
};

struct mark {
    uint32_t length;
    uint32_t anchor;
    uint8_t hash[16];
    char what[96];
};

struct marks {
    struct marks_head {
        char format[8];
        uint8_t checksum[16];
        uint8_t salt[16];
        uint64_t multiplier;
        uint64_t count;
    } head;
    struct mark *items;
    size_t longest;
    uint8_t anchors[65536 / 8]; /* a bit for each anchor in use */
};

void marks_checksum(const struct marks_head *head, const struct mark *items, uint8_t sum[16]);
void marks_free(struct marks *marks);

/* Opens the file for marks_refresh(), first making an empty one if `create`. */
int marks_open(int state, bool create);

/* Replaces the marks, which may be all zero, if the file holds others and is whole.
 * Returns whether it is whole. */
bool marks_refresh(struct marks *marks, int fd);

/* FORM_MIN_LENGTH bytes must be readable at `at`. */
static inline uint32_t marks_anchor(const struct marks *marks, const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof(word));
    return (uint32_t)((word * marks->head.multiplier) >> 48);
}

/* The mark of a form that starts at `at` and ends within `room` bytes, or NULL. */
const struct mark *marks_match(const struct marks *marks, const uint8_t *at, size_t room);
