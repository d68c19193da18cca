/* Copies between the caller's streams and the capsule's, and notes what could not be copied. Each
 * direction has a thread, so that a reader that stalls holds up nothing else. */
#include "tools/run/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "proto/io.h"
#include "tools/output.h"

enum {
    BLOCK = 64 * 1024,
    PAGE = 4096,
    BACKGROUND_POLL_MS = 100
};

static bool same_file(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* A terminal that does not control this process has no foreground to respect. */
static bool in_foreground(const struct relay *relay)
{
    pid_t group = tcgetpgrp(relay->terminal);
    return group < 0 || group == getpgrp();
}

void relay_plan(struct relay *relay)
{
    *relay = (struct relay){.streams = PORTERO__STREAMS__INIT,
                            .terminal = -1,
                            .master = -1,
                            .leave = -1,
                            .modes_lock = PTHREAD_MUTEX_INITIALIZER,
                            .offer_lock = PTHREAD_MUTEX_INITIALIZER};
    for (int fd = 0; fd < 3; fd++) {
        relay->is_terminal[fd] = relay->terminal < 0 ? isatty(fd) : same_file(fd, relay->terminal);
        if (relay->is_terminal[fd] && relay->terminal < 0)
            relay->terminal = fd;
    }
    relay->streams.is_terminal = relay->is_terminal;
    relay->streams.n_is_terminal = 3;
    relay->streams.merged = !relay->is_terminal[1] && same_file(1, 2) &&
                            (fcntl(1, F_GETFL) & O_ACCMODE) != O_RDONLY; /* as a closed one is */
    if (relay->terminal < 0)
        return;

    relay->interactive = relay->is_terminal[0] && relay->is_terminal[1];
    tcgetattr(relay->terminal, &relay->inner_modes);
    if (!in_foreground(relay)) { /* those are the modes of the shell's line editor */
        relay->inner_modes.c_lflag |= ICANON | ECHO | ISIG;
        relay->inner_modes.c_iflag |= ICRNL;
    }
    if (!relay->interactive) { /* the caller's terminal goes on doing both */
        relay->inner_modes.c_lflag &= ~(tcflag_t)ECHO;
        relay->inner_modes.c_oflag &= ~(tcflag_t)OPOST;
    }
    ioctl(relay->terminal, TIOCGWINSZ, &relay->size);
    relay->streams.termios =
        (ProtobufCBinaryData){sizeof(struct termios), (uint8_t *)&relay->inner_modes};
    relay->streams.winsize = (ProtobufCBinaryData){sizeof(struct winsize), (uint8_t *)&relay->size};
}

void relay_leave_early(struct relay *relay)
{
    if ((relay->leave = eventfd(0, EFD_CLOEXEC)) < 0)
        die("cannot make an eventfd: %s", strerror(errno));
}

void relay_resize(struct relay *relay)
{
    struct winsize size;

    if (relay->master >= 0 && ioctl(relay->terminal, TIOCGWINSZ, &size) == 0)
        ioctl(relay->master, TIOCSWINSZ, &size);
}

/* If this job is in the foreground. */
static void relay_take_terminal(struct relay *relay)
{
    pthread_mutex_lock(&relay->modes_lock);
    if (relay->interactive && relay->master >= 0 && !relay->is_raw && !relay->finished &&
        in_foreground(relay) && tcgetattr(relay->terminal, &relay->modes) == 0) {
        struct termios raw = relay->modes;
        cfmakeraw(&raw);
        relay->is_raw = tcsetattr(relay->terminal, TCSADRAIN, &raw) == 0;
        relay_resize(relay);
    }
    pthread_mutex_unlock(&relay->modes_lock);
}

/* Leaves the lock held. Unread input is dropped: it may be the terminal's answer to something that
 * the capsule printed, and must not reach the caller's shell. */
static void restore_and_hold(struct relay *relay)
{
    pthread_mutex_lock(&relay->modes_lock);
    if (relay->is_raw && in_foreground(relay))
        tcsetattr(relay->terminal, TCSAFLUSH, &relay->modes);
    relay->is_raw = false;
}

void relay_suspend(struct relay *relay, pid_t whom)
{
    sigset_t stop;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    restore_and_hold(relay);
    kill(whom, SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL); /* stops here, until `fg` or `bg` */
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    pthread_mutex_unlock(&relay->modes_lock);
    relay_take_terminal(relay);
}

static ssize_t read_some(int fd, void *block, size_t size)
{
    ssize_t got;

    while ((got = read(fd, block, size)) < 0 && (errno == EINTR || errno == EAGAIN))
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1);
    return got;
}

enum copied {
    COPY_DONE,
    COPY_READ_FAILED,
    COPY_WRITE_FAILED,
};

/* Once told to leave, it takes no more than a pipe can hold, as a process that stays may never
 * stop. */
static bool has_more(const struct flow *flow, size_t *blocks_left)
{
    struct pollfd watched[] = {{flow->from, POLLIN, 0}, {flow->relay->leave, POLLIN, 0}};

    if (flow->relay->leave < 0 || flow == &flow->relay->input)
        return true;
    while (poll(watched, COUNT(watched), -1) < 0 && errno == EINTR)
        continue;
    return !watched[1].revents || (poll(watched, 1, 0) > 0 && (*blocks_left)-- > 0);
}

static void keep_last_words(struct relay *relay, const uint8_t *block, size_t length)
{
    size_t room = sizeof(relay->last_words) - 1, old = strlen(relay->last_words);
    size_t fresh = length < room ? length : room, kept = old < room - fresh ? old : room - fresh;

    memmove(relay->last_words, relay->last_words + old - kept, kept);
    memcpy(relay->last_words + kept, block + length - fresh, fresh);
    relay->last_words[kept + fresh] = '\0';
}

static void tell_input(const struct relay *relay, const uint8_t *block, ssize_t length)
{
    if (relay->on_input && length > 0)
        relay->on_input(relay->context, block, (size_t)length);
}

static enum copied copy(const struct flow *flow)
{
    struct relay *relay = flow->relay;
    bool is_terminal = flow->from == relay->master;
    bool has_errors = relay->is_terminal[2]
                          ? is_terminal
                          : flow != &relay->input && flow->to == (relay->streams.merged ? 1 : 2);
    size_t blocks_left = MIB / PAGE;
    AUTO_FREE uint8_t *block = xreallocarray(NULL, BLOCK, 1); /* which nothing clears */
    ssize_t got = 0;

    while (has_more(flow, &blocks_left) && (got = read_some(flow->from, block, BLOCK)) > 0) {
        if (has_errors)
            keep_last_words(relay, block, (size_t)got);
        if (flow == &relay->input)
            tell_input(relay, block, got);
        if ((is_terminal ? display_write(&relay->display, block, (size_t)got)
                         : write_all(flow->to, block, (size_t)got)) < 0)
            return COPY_WRITE_FAILED;
    }
    return got < 0 ? COPY_READ_FAILED : COPY_DONE;
}

/* Closing a pipe tells the command, by SIGPIPE, that nobody reads any more. A terminal has no such
 * signal, and is drained so that the command does not block on it. Its end is a failed read. */
static void *carry_output(void *argument)
{
    struct flow *flow = argument;
    bool is_terminal = flow->from == flow->relay->master;
    enum copied copied = copy(flow);
    uint8_t unwanted[PAGE];

    if (copied == COPY_DONE ? output_check_close(flow->to) < 0
                            : copied == COPY_WRITE_FAILED || !is_terminal)
        flow->error = relay_reader_left(errno) ? 0 : errno;
    if (!is_terminal)
        close(flow->from);
    while (is_terminal && has_more(flow, &(size_t){0}) &&
           read_some(flow->from, unwanted, sizeof(unwanted)) > 0)
        continue;
    return NULL;
}

/* Reads a pipe's first page, and leaves it there. */
static ssize_t peek(int from, uint8_t block[PAGE])
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    AUTO_CLOSE int out = ends[0], in = ends[1];
    ssize_t length = tee(from, in, PAGE, SPLICE_F_NONBLOCK);
    return length > 0 ? read(out, block, (size_t)length) : length;
}

/* Offers the first bytes, and takes from the caller only those that the command took. So it leaves
 * the rest for the next one, as in `while read line; do portero run ...; done <file`. Returns false
 * if it ended before it wanted more. */
static bool offer_first(const struct flow *flow)
{
    uint8_t block[PAGE];
    off_t offset = lseek(flow->from, 0, SEEK_CUR);
    struct pollfd drained = {.fd = flow->to, .events = POLLOUT};
    AUTO_CLOSE int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    int left = 0;

    if (sink < 0)
        return true;
    ssize_t offered = offset < 0 ? peek(flow->from, block) : pread(flow->from, block, PAGE, offset);
    if (offered <= 0)
        return true;
    tell_input(flow->relay, block, offered);
    if (write_all(flow->to, block, (size_t)offered) < 0 || poll(&drained, 1, -1) < 0)
        return false;
    /* A command that enlarges the pipe makes it writable too, and has yet to read what is in it. */
    bool ended = drained.revents & POLLERR;
    if (ended && (ioctl(flow->to, FIONREAD, &left) < 0 || left >= offered))
        return false;
    /* Never waits: another reader of the caller's pipe may have taken those bytes meanwhile. */
    if (offset < 0)
        splice(flow->from, NULL, sink, NULL, (size_t)(offered - left), SPLICE_F_NONBLOCK);
    else
        lseek(flow->from, offered - left, SEEK_CUR);
    return !ended;
}

static void *carry_input(void *argument)
{
    struct flow *flow = argument;
    bool wants_more = true;

    /* A pipe of one page is writable only when it is empty. */
    if (fcntl(flow->to, F_SETPIPE_SZ, PAGE) == PAGE) {
        poll(&(struct pollfd){.fd = flow->from, .events = POLLIN}, 1, -1);
        pthread_mutex_lock(&flow->relay->offer_lock);
        wants_more = offer_first(flow);
        pthread_mutex_unlock(&flow->relay->offer_lock);
        fcntl(flow->to, F_SETPIPE_SZ, BLOCK);
    }
    /* nohup leaves an input that cannot be read, in place of an empty one. */
    if (wants_more && copy(flow) == COPY_READ_FAILED && errno != EBADF && errno != ECONNRESET)
        flow->error = errno;
    close(flow->to);
    return NULL;
}

/* SIGTTIN is blocked, so a read in the background fails rather than taking the shell's keys. */
static void *carry_keys(void *argument)
{
    const struct flow *flow = argument;
    struct relay *relay = flow->relay;
    uint8_t block[PAGE];

    for (;;) {
        relay_take_terminal(relay);
        ssize_t got = read_some(flow->from, block, sizeof(block));
        if (got < 0 && errno == EIO && !in_foreground(relay)) {
            poll(NULL, 0, BACKGROUND_POLL_MS);
            continue;
        }
        if (got < 0 || (got == 0 && !isatty(flow->from)))
            return NULL;
        if (got == 0)
            block[got++] = relay->inner_modes.c_cc[VEOF];
        if (write_all(flow->to, block, (size_t)got) < 0)
            return NULL;
    }
}

static void begin(struct relay *relay, struct flow *flow, int from, int to, void *(*carry)(void *))
{
    *flow = (struct flow){.from = from, .to = to, .relay = relay};
    if (pthread_create(&flow->thread, NULL, carry, flow) != 0)
        die("cannot start a thread");
}

void relay_start(struct relay *relay, struct wire_fds *fds)
{
    size_t next = 0;

    if (relay->terminal >= 0 && fds->count)
        relay->master = wire_fds_take(fds, fds->count - 1);
    relay_take_terminal(relay);
    if (relay->master >= 0)
        display_open(&relay->display,
                     relay->is_terminal[1]   ? 1
                     : relay->is_terminal[2] ? 2
                                             : 0,
                     relay->master, relay->is_raw ? &relay->modes : NULL);
    if (relay->is_terminal[0])
        begin(relay, &relay->input, 0, relay->master, carry_keys);
    else
        begin(relay, &relay->input, 0, wire_fds_take(fds, next++), carry_input);
    for (int fd = 1; fd < 3; fd++)
        if (!relay->is_terminal[fd] && !(fd == 2 && relay->streams.merged))
            begin(relay, &relay->outputs[relay->output_count++], wire_fds_take(fds, next++), fd,
                  carry_output);
    if (relay->master >= 0)
        begin(relay, &relay->outputs[relay->output_count++], relay->master, relay->display.terminal,
              carry_output);
}

int relay_finish(struct relay *relay, bool was_killed, struct fault *fault)
{
    static const char *const names[] = {"to the terminal", "standard output", "standard error"};

    if (relay->leave >= 0 && eventfd_write(relay->leave, 1) < 0)
        die("cannot wake a thread: %s", strerror(errno));
    for (size_t i = 0; i < relay->output_count; i++)
        pthread_join(relay->outputs[i].thread, NULL);
    if (relay->display.screen && display_close(&relay->display, was_killed) < 0)
        relay->outputs[relay->output_count - 1].error = errno;
    pthread_mutex_lock(&relay->offer_lock);
    restore_and_hold(relay);
    relay->finished = true;
    pthread_mutex_unlock(&relay->modes_lock);

    for (size_t i = 0; i < relay->output_count; i++)
        if ((errno = relay->outputs[i].error))
            return fail_errno(fault, "cannot write %s", names[relay->outputs[i].to]);
    return (errno = relay->input.error) ? fail_errno(fault, "cannot read standard input") : 0;
}

/* It takes no lock, as a thread that holds one may be waiting for the terminal. */
void relay_abandon(struct relay *relay)
{
    if (relay->is_raw && in_foreground(relay)) {
        tcsetattr(relay->terminal, TCSANOW, &relay->modes);
        tcflush(relay->terminal, TCIFLUSH);
    }
}
