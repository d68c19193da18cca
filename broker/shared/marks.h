/* Marks let a process recognise the stored values without holding them: for each form of a value,
 * its length, a 16-bit hash of its first bytes, and a salted hash of all of it.
 *
 * They are one file that is rewritten in place, so that a confined reader with nothing but a
 * descriptor sees each change. A checksum tells it when it met a write half-way. */
#pragma once

#include "broker/shared/forms.h"
#include "proto/fault.h"

#define MARKS_FILE "secret-marks"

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

void marks_init(struct marks *marks); /* none yet, under a new salt */
void marks_add(struct marks *marks, const char *name, const uint8_t *value, size_t length);
int marks_write(struct marks *marks, int state, struct fault *fault);
void marks_free(struct marks *marks);

/* Opens the file for marks_refresh(), first making an empty one if `create`. */
int marks_open(int state, bool create);

/* Replaces the marks, which may be all zero, if the file holds others and is whole. */
void marks_refresh(struct marks *marks, int fd);

/* FORM_MIN_LENGTH bytes must be readable at `at`. */
static inline uint32_t marks_anchor(const struct marks *marks, const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof(word));
    return (uint32_t)((word * marks->head.multiplier) >> 48);
}

/* The mark of a form that starts at `at` and ends within `room` bytes, or NULL. */
const struct mark *marks_match(const struct marks *marks, const uint8_t *at, size_t room);
