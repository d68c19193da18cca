/* An agent's list of MCP servers. What was copied once is safe, so a second copy leaves nothing
 * out of the JSON. */
#include "tests/fuzz/fuzz.h"
#include "tools/run/servers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct leak_rules *rules;
    AUTO_BUF struct buf file = BUF(MIB), first = BUF(8 * MIB), second = BUF(8 * MIB);
    AUTO_DOCUMENT json_t *list = document_load(data, size, "input", &(struct fault){0});
    AUTO_DOCUMENT json_t *copy = document_made(json_object());
    AUTO_DOCUMENT json_t *again = document_made(json_object());

    rules = rules ? rules : leak_rules_new(-1);
    struct server_filter filter = {.rules = rules};
    servers_copy_json(copy, list, &filter);
    list_free(&filter.left_out);
    servers_copy_json(again, copy, &filter);
    require(!filter.left_out.count && json_equal(copy, again));

    buf_add(&file, data, size);
    servers_copy_toml(&first, buf_text(&file), "mcp", &filter);
    require(!first.length || starts_with(buf_text(&first), "\n[mcp."));
    servers_copy_toml(&second, buf_text(&first), "mcp", &filter);
    list_free(&filter.left_out);
    return 0;
}
