#include "tools/run/screen.h"

#define ESC "\033"

enum {
    BELL = 0x07,
    CANCEL = 0x18,
    SUBSTITUTE = 0x1a,
    ESCAPE = 0x1b,
};

/* In the order of their undoing. The first rows of `modes` have no number. */
enum {
    KEYBOARD,
    OTHER_KEYS,
    KEYPAD,
    CHARACTER_SET,
    REGION,
    COLOURS,
    ALTERNATE,
};

static const struct {
    const char *reset;
    unsigned long number; /* of a private mode */
    bool usually_on;
} modes[] = {
    [KEYBOARD] = {ESC "[<u", 0, false},
    [OTHER_KEYS] = {ESC "[>4m", 0, false},
    [KEYPAD] = {ESC ">", 0, false},
    [CHARACTER_SET] = {ESC "(B", 0, false},
    [REGION] = {ESC "7" ESC "[r" ESC "8", 0, false},
    [COLOURS] = {ESC "[m", 0, false},
    [ALTERNATE] = {ESC "[?1049l", 1049, false},
    {ESC "[?1l", 1, false},       /* cursor keys */
    {ESC "[?7h", 7, true},        /* wrapping */
    {ESC "[?25h", 25, true},      /* the cursor */
    {ESC "[?1000l", 1000, false}, /* the mouse and the focus */
    {ESC "[?1002l", 1002, false},
    {ESC "[?1003l", 1003, false},
    {ESC "[?1004l", 1004, false},
    {ESC "[?1006l", 1006, false},
    {ESC "[?1015l", 1015, false},
    {ESC "[?2004l", 2004, false}, /* bracketed paste */
    {ESC "[?2026l", 2026, false}, /* output is held back */
    {ESC "[?2031l", 2031, false}, /* reports of a new colour scheme */
};

static void note(struct screen *screen, size_t mode, bool changed)
{
    screen->changed = (screen->changed & ~(1U << mode)) | (uint32_t)changed << mode;
}

static void take_private_modes(struct screen *screen, bool on)
{
    for (char *at = screen->control; *at == '?' || *at == ';';) {
        unsigned long number = strtoul(at + 1, &at, 10);

        if (number == 47 || number == 1047)
            number = modes[ALTERNATE].number;
        for (size_t i = ALTERNATE; i < COUNT(modes); i++)
            if (modes[i].number == number)
                note(screen, i, on != modes[i].usually_on);
    }
}

static void take_control(struct screen *screen, uint8_t final)
{
    const char *text = screen->control;

    if (*text == '?' && (final == 'h' || final == 'l'))
        take_private_modes(screen, final == 'h');
    else if (final == 'u' && (*text == '>' || *text == '<'))
        note(screen, KEYBOARD, *text == '>');
    else if (final == 'm' && *text == '>')
        note(screen, OTHER_KEYS, starts_with(text, ">4;") && !equal(text, ">4;0"));
    else if (final == 'm')
        note(screen, COLOURS, text[strspn(text, "0")]);
    else if (final == 'r' && *text != '?')
        note(screen, REGION, *text);
}

static void take_escape(struct screen *screen, uint8_t byte)
{
    if (byte >= ' ' && byte < '0') {
        screen->control[0] = (char)byte;
        return;
    }
    screen->state = SCREEN_TEXT;
    if (screen->control[0] == '(')
        note(screen, CHARACTER_SET, byte != 'B');
    else if (screen->control[0])
        return;
    else if (byte == '[')
        screen->state = SCREEN_CONTROL;
    else if (byte && strchr("]PX^_k", byte))
        screen->state = SCREEN_STRING;
    else if (byte == '=' || byte == '>')
        note(screen, KEYPAD, byte == '=');
    else if (byte == 'c')
        screen->changed = 0;
}

static void take_byte(struct screen *screen, uint8_t byte)
{
    if (byte == ESCAPE) {
        *screen = (struct screen){.state = SCREEN_ESCAPE, .changed = screen->changed};
    } else if (screen->state == SCREEN_TEXT) {
        screen->unfinished = byte >= 0xf0                         ? 3
                             : byte >= 0xe0                       ? 2
                             : byte >= 0xc0                       ? 1
                             : byte >= 0x80 && screen->unfinished ? screen->unfinished - 1
                                                                  : 0;
    } else if (byte == CANCEL || byte == SUBSTITUTE ||
               (byte == BELL && screen->state == SCREEN_STRING)) {
        screen->state = SCREEN_TEXT;
    } else if (screen->state == SCREEN_ESCAPE) {
        take_escape(screen, byte);
    } else if (screen->state == SCREEN_CONTROL && byte >= '@') {
        screen->state = SCREEN_TEXT;
        take_control(screen, byte);
    } else if (screen->state == SCREEN_CONTROL && screen->length + 1 < sizeof(screen->control)) {
        screen->control[screen->length++] = (char)byte;
    }
}

void screen_follow(struct screen *screen, const uint8_t *bytes, size_t length)
{
    for (const uint8_t *end = bytes + length; bytes < end; bytes++) {
        /* Of plain text, only the last character matters. */
        if (screen->state == SCREEN_TEXT && end - bytes > 4) {
            const uint8_t *escape = memchr(bytes, ESCAPE, (size_t)(end - bytes - 4));
            bytes = escape ? escape : end - 4;
        }
        take_byte(screen, *bytes);
    }
}

bool screen_is_alternate(const struct screen *screen)
{
    return screen->changed & 1U << ALTERNATE;
}

bool screen_can_interrupt(const struct screen *screen)
{
    return screen->state == SCREEN_TEXT && !screen->unfinished;
}

size_t screen_reset(const struct screen *screen, char reset[SCREEN_RESET_SIZE])
{
    char *end = stpcpy(reset, screen->state == SCREEN_TEXT ? "" : ESC "\\");

    for (size_t i = 0; i < COUNT(modes); i++)
        if (screen->changed & 1U << i)
            end = stpcpy(end, modes[i].reset);
    return (size_t)(end - reset);
}
