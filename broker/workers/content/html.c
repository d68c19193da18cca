/* HTML, whether it is a whole page or a few tags in Markdown or a row. Gumbo only says what each
 * byte is; the text is then taken from the source, so nothing that the parser would drop is lost,
 * and "<someone@example.com>" or "<system>" stay as they are. */
#include <gumbo.h>
#include <setjmp.h>
#include <sys/queue.h>

#include "broker/workers/content/decode.h"
#include "broker/workers/content/style.h"

enum {
    MAX_DEPTH = 512,
    MAX_PARSER_MEMORY = 192 * 1024 * 1024,
    /* What a byte is: text hidden in these ways, or else one of the following. */
    MARK_MARKUP = 0xfffd,
    MARK_SPACE = 0xfffe,
    MARK_BREAK = 0xffff,
};

/* Gumbo can neither report a failed allocation nor free a deep tree without deep recursion, so
 * its memory is counted and freed here. */
struct block {
    LIST_ENTRY(block) link;
    size_t size;
    max_align_t bytes[];
};

struct page {
    const char *text;
    size_t length;
    uint16_t *marks;
    struct sheet sheet;
    bool styled_elsewhere;
    LIST_HEAD(, block) blocks;
    size_t memory;
    jmp_buf too_big;
};

static void *page_allocate(void *owner, size_t size)
{
    struct page *page = owner;
    if ((page->memory += size + sizeof(struct block)) > MAX_PARSER_MEMORY)
        longjmp(page->too_big, 1);
    struct block *block = xreallocarray(NULL, 1, sizeof(*block) + size);
    block->size = size;
    LIST_INSERT_HEAD(&page->blocks, block, link);
    return block->bytes;
}

static void page_release(void *owner, void *bytes)
{
    if (!bytes)
        return;
    struct block *block = (struct block *)((char *)bytes - offsetof(struct block, bytes));
    ((struct page *)owner)->memory -= block->size + sizeof(*block);
    LIST_REMOVE(block, link);
    free(block);
}

static bool is_listed(GumboTag tag, const char *names)
{
    const char *name = gumbo_normalized_tagname(tag);
    size_t length = strlen(name);
    for (const char *at = names; length && (at = strstr(at, name)); at += length)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

/* The parser's time grows with the square of the depth, so the depth is estimated first. */
static bool is_worth_parsing(const struct page *page)
{
    size_t open[GUMBO_TAG_LAST + 1] = {0}, depth = 0;
    const char *end = page->text + page->length;
    bool has_markup = false;

    for (const char *at = page->text; (at = memchr(at, '<', (size_t)(end - at)));) {
        bool closes = *++at == '/';
        unsigned length = 0;
        while (is_alphanumeric((uint8_t)at[closes + length]))
            length++;
        GumboTag tag = length ? gumbo_tagn_enum(at + closes, length) : GUMBO_TAG_UNKNOWN;
        has_markup |=
            starts_with(at, "!--") || (tag != GUMBO_TAG_UNKNOWN && (closes || at[length] == ' '));
        if (!length || is_listed(tag, " p li td th tr dt dd option br hr img input meta link wbr "
                                      "col source area path "))
            continue;
        if (closes && open[tag]) {
            open[tag]--;
            depth--;
        } else if (!closes && (open[tag]++, ++depth > 8 * MAX_DEPTH)) {
            return false;
        }
    }
    return has_markup;
}

static void mark(struct page *page, GumboStringPiece piece, unsigned what)
{
    size_t from = (uintptr_t)piece.data - (uintptr_t)page->text;
    for (size_t i = 0; from < page->length && i < piece.length && i < page->length - from; i++)
        page->marks[from + i] = (uint16_t)what;
}

static const char *attribute(const GumboElement *element, const char *name)
{
    const GumboAttribute *found = gumbo_get_attribute(&element->attributes, name);
    return found ? found->value : NULL;
}

static void find_sheets(struct page *page, const GumboNode *node, int depth)
{
    if (node->type != GUMBO_NODE_ELEMENT || depth > MAX_DEPTH)
        return;
    const GumboElement *element = &node->v.element;
    const char *relation = attribute(element, "rel");

    page->styled_elsewhere |= relation && equal(relation, "stylesheet");
    for (unsigned i = 0; i < element->children.length; i++) {
        const GumboNode *child = element->children.data[i];
        if (element->tag == GUMBO_TAG_STYLE && child->type == GUMBO_NODE_TEXT)
            sheet_add(&page->sheet, child->v.text.text);
        find_sheets(page, child, depth + 1);
    }
}

static void apply_styles(const struct page *page, const GumboElement *element, struct style *style)
{
    const char *value;
    unsigned inherited = style->hiding;

    if ((value = attribute(element, "color")))
        style->colour = style_colour(value);
    if ((value = attribute(element, "bgcolor")))
        style->background = style_colour(value);
    sheet_apply(&page->sheet, "", gumbo_normalized_tagname(element->tag), style);
    if ((value = attribute(element, "class")))
        sheet_apply(&page->sheet, ".", value, style);
    if ((value = attribute(element, "id")))
        sheet_apply(&page->sheet, "#", value, style);
    if ((value = attribute(element, "style")))
        style_apply(style, value);
    if (attribute(element, "hidden") || element->tag == GUMBO_TAG_TEMPLATE)
        style->hiding |= HIDDEN_UNDISPLAYED;
    /* A menu or a tab has a name by which a script shows it. This one will stay unseen. */
    if (style->hiding & ~inherited & HIDDEN_UNDISPLAYED &&
        is_listed(element->tag, " div span p ") && !attribute(element, "id") &&
        !attribute(element, "class") && !attribute(element, "role"))
        style->hiding |= HIDDEN_TINY;
    if (is_listed(element->tag, " script style noscript "))
        style->hiding |= HIDDEN_SCRIPT;
}

/* Of a tag, only links and attributes that hold words are kept. */
static void mark_attribute(struct page *page, const GumboAttribute *kept, unsigned hiding)
{
    GumboStringPiece value = kept->original_value;
    bool is_link =
        equal(kept->name, "href") || equal(kept->name, "src") || equal(kept->name, "action");
    bool is_words = strchr(kept->value, ' ') && !equal(kept->name, "style") &&
                    !equal(kept->name, "class") && !equal(kept->name, "d");

    if ((!is_link && !is_words) || value.length < 3)
        return;
    mark(page, (GumboStringPiece){value.data - 1, value.length + 2}, MARK_SPACE);
    if (is_one_of((uint8_t)*value.data, "\"'"))
        value = (GumboStringPiece){value.data + 1, value.length - 2};
    mark(page, value, is_link && !hiding ? 0 : hiding | HIDDEN_ATTRIBUTE);
}

static void mark_tags(struct page *page, const GumboElement *element, unsigned hiding)
{
    unsigned what = is_listed(element->tag, " a b i u s em strong span font code small big sub sup "
                                            "mark kbd tt abbr wbr ins del label samp var ")
                        ? MARK_MARKUP
                    : is_listed(element->tag, " td th img br ") ? MARK_SPACE
                                                                : MARK_BREAK;
    if (element->tag == GUMBO_TAG_UNKNOWN) {
        mark(page, element->original_tag, hiding);
        mark(page, element->original_end_tag, hiding);
        return;
    }
    /* An element that was closed by another's end tag is given that one. */
    if (element->original_end_tag.length > 2 && element->original_end_tag.data[1] == '/')
        mark(page, element->original_end_tag, what);
    mark(page, element->original_tag, what);
    for (unsigned i = 0; element->original_tag.length && i < element->attributes.length; i++)
        mark_attribute(page, element->attributes.data[i], hiding);
}

static void mark_comment(struct page *page, GumboStringPiece comment, unsigned hiding)
{
    if (comment.length < 7 || memcmp(comment.data, "<!--", 4) != 0)
        return;
    bool closed = memcmp(comment.data + comment.length - 3, "-->", 3) == 0;
    mark(page, comment, MARK_SPACE);
    mark(page, (GumboStringPiece){comment.data + 4, comment.length - (closed ? 7 : 4)},
         hiding | HIDDEN_COMMENT);
}

static void mark_node(struct page *page, const GumboNode *node, struct style style, int depth)
{
    const GumboVector *children = &node->v.document.children;

    if (node->type == GUMBO_NODE_ELEMENT || node->type == GUMBO_NODE_TEMPLATE) {
        children = &node->v.element.children;
        apply_styles(page, &node->v.element, &style);
        mark_tags(page, &node->v.element, style_hiding(&style));
    } else if (node->type == GUMBO_NODE_COMMENT) {
        mark_comment(page, node->v.text.original_text, style.hiding);
        return;
    } else if (node->type != GUMBO_NODE_DOCUMENT) {
        mark(page, node->v.text.original_text, style_hiding(&style));
        return;
    }
    for (unsigned i = 0; depth < MAX_DEPTH && i < children->length; i++)
        mark_node(page, children->data[i], style, depth + 1);
}

static void mark_page(struct page *page)
{
    GumboOptions options = kGumboDefaultOptions;

    options.allocator = page_allocate;
    options.deallocator = page_release;
    options.userdata = page;
    options.max_errors = 0;
    if (setjmp(page->too_big))
        return;
    const GumboOutput *output = gumbo_parse_with_options(&options, page->text, page->length);
    find_sheets(page, output->root, 0);
    struct style plain = {.colour = page->styled_elsewhere ? COLOUR_UNKNOWN : 0,
                          .background = page->styled_elsewhere ? COLOUR_UNKNOWN : COLOUR_WHITE};
    mark_node(page, output->document, plain, 0);
}

void decode_html(struct rewrite *rewrite)
{
    struct page page = {.text = (const char *)rewrite->text, .length = rewrite->length};

    if (!is_worth_parsing(&page))
        return;
    page.marks = xcalloc(page.length, sizeof(*page.marks));
    mark_page(&page);
    for (struct block *block = LIST_FIRST(&page.blocks), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        free(block);
    }
    sheet_free(&page.sheet);

    for (size_t from = 0, to; from < page.length; from = to) {
        unsigned what = page.marks[from];
        for (to = from + 1; to < page.length && page.marks[to] == what;)
            to++;
        if (what == MARK_BREAK)
            rewrite_put(rewrite, from, to, "\n\n", 2, 0);
        else if (what >= MARK_MARKUP)
            rewrite_put(rewrite, from, to, " ", what == MARK_SPACE, 0);
        else if (what)
            rewrite_hide(rewrite, from, to, what);
    }
    free(page.marks);
}
