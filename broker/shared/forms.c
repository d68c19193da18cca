#include "broker/shared/forms.h"

#include <ctype.h>
#include <sodium.h>

/* Makes a form of what was added to the memory since `start`, unless it is nothing new. */
static void keep(struct forms *forms, size_t start)
{
    struct form form = {forms->memory.data + start, forms->memory.length - start};

    if (form.length < (forms->count ? FORM_MIN_LENGTH : 1))
        return;
    for (size_t i = 0; i < forms->count; i++)
        if (forms->items[i].length == form.length &&
            memcmp(forms->items[i].bytes, form.bytes, form.length) == 0)
            return;
    forms->items[forms->count++] = form;
}

static void add_plain(struct forms *forms, const uint8_t *value, size_t length)
{
    locked_add(&forms->memory, value, length);
    keep(forms, forms->memory.length - length);
}

static void add_hex(struct forms *forms, const uint8_t *value, size_t length, bool for_url)
{
    const char *digits = for_url ? "0123456789ABCDEF" : "0123456789abcdef";
    size_t start = forms->memory.length;

    for (size_t i = 0; i < length; i++) {
        char escape[] = {'%', digits[value[i] >> 4], digits[value[i] & 15]};
        if (!for_url)
            locked_add(&forms->memory, escape + 1, 2);
        else if (isalnum(value[i]) || strchr("-._~", value[i]))
            locked_add(&forms->memory, value + i, 1);
        else
            locked_add(&forms->memory, escape, 3);
    }
    keep(forms, start);
}

static void add_backslashed(struct forms *forms, const uint8_t *value, size_t length,
                            const char *special)
{
    size_t start = forms->memory.length;

    for (size_t i = 0; i < length; i++) {
        if (strchr(special, value[i]))
            locked_add(&forms->memory, "\\", 1);
        locked_add(&forms->memory, value + i, 1);
    }
    keep(forms, start);
}

/* Only the characters that do not depend on what stands before or after the value. */
static void add_base64(struct forms *forms, const uint8_t *value, size_t length, int variant)
{
    AUTO_LOCKED struct locked shifted = locked_new(length + 2);
    AUTO_LOCKED struct locked text = locked_new(2 * length + 8);

    for (size_t shift = 0; shift < 3; shift++) {
        size_t first = (shift * 8 + 5) / 6, end = (shift + length) * 8 / 6;
        memcpy(shifted.data + shift, value, length);
        sodium_bin2base64((char *)text.data, text.capacity, shifted.data, shift + length, variant);
        if (end > first)
            add_plain(forms, text.data + first, end - first);
    }
}

void forms_make(struct forms *forms, const uint8_t *value, size_t length)
{
    *forms = (struct forms){.memory = locked_new(20 * length + 32)};
    if (length == 0)
        return;
    add_plain(forms, value, length);
    add_hex(forms, value, length, true);
    add_hex(forms, value, length, false);
    add_backslashed(forms, value, length, "\"\\");
    add_backslashed(forms, value, length, "\"\\/");
    add_base64(forms, value, length, sodium_base64_VARIANT_ORIGINAL);
    add_base64(forms, value, length, sodium_base64_VARIANT_URLSAFE);

    /* In "token KEY" and "USER:KEY", the key is the secret part. */
    size_t tail = length;
    while (tail > 0 && value[tail - 1] != ' ' && value[tail - 1] != ':')
        tail--;
    if (length - tail >= 2 * FORM_MIN_LENGTH)
        add_plain(forms, value + tail, length - tail);
}

void forms_free(struct forms *forms)
{
    locked_free(&forms->memory);
    forms->count = 0;
}
