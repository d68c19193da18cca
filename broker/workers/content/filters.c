#include "broker/workers/content/filters.h"

#include "broker/workers/content/mapped_text.h"

static size_t bit_of(const struct word_filter *filter, uint32_t hash)
{
    return (size_t)((uint64_t)hash * (filter->size * 8) >> 32);
}

static void filter_init(struct word_filter *filter, const struct buf *folded)
{
    filter->size = folded->length / 2 + 64;
    filter->bits = xcalloc(filter->size, 1);
}

static void set_bit(struct word_filter *filter, uint32_t hash)
{
    size_t bit = bit_of(filter, hash);
    filter->bits[bit / 8] |= (uint8_t)(1U << bit % 8);
}

static bool has_bit(const struct word_filter *filter, uint32_t hash)
{
    size_t bit = bit_of(filter, hash);
    return filter->bits[bit / 8] >> bit % 8 & 1;
}

static uint32_t mix(uint32_t value)
{
    return value * 0x9e3779b1U;
}

/* Moves past the next word. Returns false at the end. */
static bool hash_word(const char **text, uint32_t *hash)
{
    const char *at = *text;

    while (*at && !is_alphanumeric((uint8_t)*at))
        at++;
    if (!*at)
        return false;
    for (*hash = 0; is_alphanumeric((uint8_t)*at); at++)
        *hash = mix(*hash + (uint8_t)*at);
    *text = at;
    return true;
}

void word_filter_make(struct word_filter *filter, const struct buf *folded)
{
    uint32_t hash;

    filter_init(filter, folded);
    for (const char *text = buf_text(folded); hash_word(&text, &hash);)
        set_bit(filter, hash);
}

bool word_filter_admits(const struct word_filter *filter, const char *text)
{
    for (uint32_t hash; hash_word(&text, &hash);)
        if (!has_bit(filter, hash))
            return false;
    return true;
}

void letter_filter_make(struct word_filter *filter, const struct buf *folded)
{
    uint32_t last_four = 0;

    filter_init(filter, folded);
    for (const char *c = buf_text(folded); *c; c++)
        if (is_alphanumeric((uint8_t)*c))
            set_bit(filter, mix(last_four = last_four << 8 | (uint8_t)*c));
}

bool letter_filter_admits(const struct word_filter *filter, const char *text)
{
    for (uint32_t last_four = 0; *text; text++) {
        last_four = is_alphanumeric((uint8_t)*text) ? last_four << 8 | (uint8_t)*text : 0;
        if (last_four >> 24 && !has_bit(filter, mix(last_four)))
            return false;
    }
    return true;
}
