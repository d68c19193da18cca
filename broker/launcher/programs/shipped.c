/* The rules that Portero ships are built in too, so that a run needs no file beside the programs.
 */
#include "broker/launcher/programs/rules.h"

#define FILE_OF_RULES(name) ".ascii \"[]\\n\"\n.incbin \"tools/programs/" name ".conf\"\n"

__asm__(".pushsection .rodata\nshipped_rules:\n" FILE_OF_RULES("10-system")
            FILE_OF_RULES("20-trust") FILE_OF_RULES("30-installations")
                FILE_OF_RULES("40-settings") ".byte 0\n.popsection");
extern const char shipped_rules[] __attribute__((visibility("hidden")));

int rules_add_built_in(struct program_rules *rules, struct fault *fault)
{
    AUTO_BUF struct buf text = BUF(RULES_MAX_SIZE);

    buf_add_text(&text, shipped_rules);
    return rules_parse(rules, "the built-in rules", &text, fault);
}
