/* Cuts a source where its passage starts and ends, and where text is hidden. */
#include "broker/workers/content/analysis.h"
#include "proto/json_values.h"
#include "tools/console/inspect/inspect.h"

static void add_piece(struct buf *json, const uint8_t *content, size_t start, size_t end,
                      bool marked, const struct piece *piece)
{
    if (start == end)
        return;
    json_begin_object(json, NULL);
    json_add_uint(json, "offset", start);
    json_add_bool(json, "marked", marked);
    json_add_bytes(json, "text", content + start, end - start);
    if (piece->hidden) {
        json_add_text(json, "hidden", piece->hidden);
        json_add_text(json, "says", piece->text);
    }
    json_end_object(json);
}

static size_t clamp(uint64_t value, size_t least, size_t most)
{
    return value < least ? least : value > most ? most : (size_t)value;
}

void inspect_reveal(const Portero__Inspection__Source *source, struct buf *json)
{
    const uint8_t *content = source->content.data;
    size_t size = source->content.len;
    size_t from = clamp(source->offset, 0, size), to = from + clamp(source->length, 0, size - from);
    struct pieces pieces = {0};

    analysis_reveal(source->name, NULL, content, size, &pieces);
    json_begin_array(json, NULL);
    for (const struct piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
        size_t start = piece->offset, end = start + piece->length;
        size_t first = clamp(from, start, end), last = clamp(to, start, end);

        if (piece->hidden) {
            add_piece(json, content, start, end, first < last, piece);
            continue;
        }
        add_piece(json, content, start, first, false, piece);
        add_piece(json, content, first, last, true, piece);
        add_piece(json, content, last, end, false, piece);
    }
    json_end_array(json);
    pieces_free(&pieces);
}
