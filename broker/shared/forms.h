/* The spellings under which a value is recognised: itself, escaped for a URL or for JSON, in hex,
 * and in base64 wherever it starts within the encoded text. */
#pragma once

#include "broker/shared/locked.h"
#include "broker/shared/marks.h"

struct forms {
    struct form {
        const uint8_t *bytes;
        size_t length;
    } items[16];
    size_t count;
    struct locked memory;
};

void forms_make(struct forms *forms, const uint8_t *value, size_t length);
void forms_free(struct forms *forms);
#define AUTO_FORMS __attribute__((cleanup(forms_free)))
