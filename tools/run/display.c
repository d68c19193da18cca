#include "tools/run/display.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "proto/io.h"

#define SAVE_TITLE "\033[22;2t"
#define RESTORE_TITLE "\033[23;2t"
#define TITLE "\033]2;%s\a"
#define NOTIFICATION "\033]9;%s\a"

enum {
    TERMINAL_FD = 3,
    PARENT_FD = 4,
};

/* In a group of its own, which a signal for the job misses. It ends when its parent has. */
static _Noreturn void outlive_parent(const struct screen *screen, int terminal, int parent,
                                     const struct termios *modes)
{
    char reset[SCREEN_RESET_SIZE];
    struct termios now, raw;

    if (dup2(parent, PARENT_FD) < 0 || dup2(terminal, TERMINAL_FD) < 0 || setpgid(0, 0) < 0 ||
        close_range(0, TERMINAL_FD - 1, 0) < 0 || close_range(PARENT_FD + 1, ~0U, 0) < 0 ||
        read(PARENT_FD, reset, 1) != 0)
        _exit(EXIT_PORTERO);
    /* A shell that has taken the terminal back has modes of its own. */
    if (modes && tcgetattr(TERMINAL_FD, &now) == 0) {
        raw = *modes;
        cfmakeraw(&raw);
        if (now.c_lflag == raw.c_lflag && now.c_oflag == raw.c_oflag)
            tcsetattr(TERMINAL_FD, TCSANOW, modes);
    }
    _exit(write_all(TERMINAL_FD, reset, screen_reset(screen, reset)) < 0);
}

void display_open(struct display *display, int terminal, int master, const struct termios *modes)
{
    struct screen *screen =
        mmap(NULL, sizeof(*screen), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int alive[2];

    if (screen == MAP_FAILED || pipe2(alive, O_CLOEXEC) < 0)
        die("cannot prepare the terminal: %s", strerror(errno));
    *display = (struct display){terminal, master,           PTHREAD_MUTEX_INITIALIZER,
                                screen,   .held = BUF(MIB), .alerts = BUF(MIB)};
    if ((display->guard = fork()) == 0)
        outlive_parent(screen, terminal, alive[0], modes);
    close(alive[0]); /* the other end stays open for as long as this process lives */
}

/* Programs that draw without the alternate screen still take their keys one by one. */
static bool is_drawn_on(const struct display *display)
{
    struct termios modes;

    return !display->ended &&
           (screen_is_alternate(display->screen) ||
            (tcgetattr(display->master, &modes) == 0 && !(modes.c_lflag & ICANON)));
}

static int send_all(const struct display *display, struct buf *pending)
{
    int result = write_all(display->terminal, pending->data, pending->length);

    buf_truncate(pending, 0);
    return result;
}

/* Gives up the lock. */
static int flush(struct display *display, int result)
{
    if (result == 0 && (display->ended || screen_can_interrupt(display->screen))) {
        result = send_all(display, &display->alerts);
        if (result == 0 && display->held.length && !is_drawn_on(display))
            result = send_all(display, &display->held);
    }
    pthread_mutex_unlock(&display->lock);
    return result;
}

int display_write(struct display *display, const uint8_t *output, size_t length)
{
    pthread_mutex_lock(&display->lock);
    screen_follow(display->screen, output, length);
    return flush(display, write_all(display->terminal, output, length));
}

int display_notice(struct display *display, const struct buf *lines)
{
    pthread_mutex_lock(&display->lock);
    /* What does not fit is in the record all the same. */
    if (display->held.length + lines->length < display->held.limit)
        buf_add(&display->held, lines->data, lines->length);
    return flush(display, 0);
}

int display_title(struct display *display, const char *title)
{
    pthread_mutex_lock(&display->lock);
    if (title && is_drawn_on(display) && display->alerts.length < display->alerts.limit / 2) {
        buf_format(&display->alerts, "%s" TITLE NOTIFICATION "\a",
                   display->has_title ? "" : SAVE_TITLE, title, title);
        display->has_title = true;
    } else if (!title && display->has_title) {
        buf_add_text(&display->alerts, RESTORE_TITLE);
        display->has_title = false;
    }
    return flush(display, 0);
}

/* A program that ended by itself may have meant to leave a mode on, as `tput` does. */
int display_close(struct display *display, bool was_killed)
{
    char reset[SCREEN_RESET_SIZE];
    int result =
        was_killed ? write_all(display->terminal, reset, screen_reset(display->screen, reset)) : 0;

    /* A program that drew in place leaves the cursor in the middle of its picture. */
    if (was_killed && result == 0 && display->screen->changed &&
        !screen_is_alternate(display->screen))
        buf_add_text(&display->alerts, "\r\n\033[J");
    display->ended = true;
    if (display->guard > 0 && kill(display->guard, SIGKILL) == 0)
        waitpid(display->guard, NULL, 0);
    return display_title(display, NULL) < 0 ? -1 : result;
}
