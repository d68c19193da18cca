/* Unpacking many records without a malloc() for each field. */
#include "proto/arena.h"

#define PAGE_ROOM (120 * KIB)

struct arena_page {
    struct arena_page *next;
    size_t used, room;
    _Alignas(max_align_t) uint8_t bytes[];
};

static void *allocate(void *context, size_t size)
{
    struct arena *arena = context;
    struct arena_page *page = arena->pages;

    size = (size + 15) & ~(size_t)15;
    if (!page || size > page->room - page->used) {
        size_t room = size > PAGE_ROOM ? size : PAGE_ROOM;
        page = xreallocarray(NULL, 1, sizeof(*page) + room);
        *page = (struct arena_page){.next = arena->pages, .room = room};
        arena->pages = page;
    }
    page->used += size;
    return page->bytes + page->used - size;
}

static void keep(void *context UNUSED, void *memory UNUSED)
{
}

void *arena_unpack_as(struct arena *arena, const ProtobufCMessageDescriptor *type,
                      ProtobufCBinaryData packed)
{
    ProtobufCAllocator allocator = {allocate, keep, arena};
    return protobuf_c_message_unpack(type, &allocator, packed.len, packed.data);
}

Portero__Record *arena_unpack(struct arena *arena, const void *bytes, size_t length)
{
    return arena_unpack_as(arena, &portero__record__descriptor,
                           (ProtobufCBinaryData){length, (uint8_t *)bytes});
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size)
{
    return memcpy(allocate(arena, size), bytes, size);
}

void arena_clear(struct arena *arena)
{
    while (arena->pages && arena->pages->next) {
        AUTO_FREE struct arena_page *page = arena->pages;
        arena->pages = page->next;
    }
    if (arena->pages)
        arena->pages->used = 0;
}

void arena_free(struct arena *arena)
{
    arena_clear(arena);
    free(take_pointer(&arena->pages));
}
