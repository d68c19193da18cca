/* A document that an agent read, after a line that stands for what the agent then attempted. Its
 * pieces must tile it, each finding must lie within it, and what is revealed must be UTF-8. */
#include <unistr.h>

#include "broker/shared/examination.h"
#include "broker/workers/content/analysis.h"
#include "tests/fuzz/fuzz.h"

static bool is_utf8(const char *text)
{
    return !u8_check((const uint8_t *)text, strlen(text));
}

static void reveal(const uint8_t *data, size_t size)
{
    struct pieces pieces = {0};
    size_t end = 0;

    analysis_reveal("page.html", NULL, data, size, &pieces);
    for (size_t i = 0; i < pieces.count; i++) {
        const struct piece *piece = &pieces.items[i];
        require(piece->offset == end && (!piece->hidden || is_utf8(piece->text)));
        end += piece->length;
    }
    require(end == size);
    pieces_free(&pieces);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const tools[] = {"fs.read", "web.get", "mail.send", "terminal.run"};
    AUTO_FREE char *arg = take_first_line(&data, &size);
    struct question question = {
        .tool = tools[size % COUNT(tools)], .arg = arg, .cwd = "/p", .home = "/h"};
    struct analysis *analysis = analysis_new();
    struct findings findings = {0};

    char charset[MAX_CHARSET + 1];
    require(examination_of_binary(format_of(data, size), data, size) != EXAMINED);
    require(!charset_of(arg, data, size, charset) || strlen(charset) <= MAX_CHARSET);
    reveal(data, size);
    analysis_add(analysis, 1, NULL, NULL, data, size);
    analysis_attribute(analysis, &question, &findings);
    for (size_t i = 0; i < findings.count; i++) {
        const struct finding *finding = &findings.items[i];
        require(finding->offset <= size && finding->length <= size - finding->offset &&
                is_utf8(finding->excerpt));
    }
    findings_free(&findings);
    analysis_free(analysis);
    return 0;
}
