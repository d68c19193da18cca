/* The launcher's socket to the broker. Both ends are in one thread, so any wait would hang. */
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "broker/launcher/broker_link.h"
#include "proto/io.h"

static int connect_link(struct broker_link *link)
{
    int ends[2];

    alarm(60);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(set_nonblocking(ends[1]), 0);
    broker_link_open(link, ends[0]);
    return ends[1];
}

static void pack_order(struct buf *out)
{
    Portero__ToLauncher order = PORTERO__TO_LAUNCHER__INIT;

    order.body_case = PORTERO__TO_LAUNCHER__BODY_FINISH;
    order.finish = true;
    assert_true(wire_pack(out, &order.base));
}

static bool takes_order(struct broker_link *link)
{
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_MESSAGE Portero__ToLauncher *order = broker_link_advance(link, &fds);
    return order != NULL;
}

static void half_an_order_is_not_waited_for(void **state UNUSED)
{
    AUTO_BUF struct buf frame = BUF(KIB);
    struct broker_link link;
    AUTO_CLOSE int broker = connect_link(&link);

    pack_order(&frame);
    assert_int_equal(write_all(broker, frame.data, frame.length - 1), 0);
    assert_false(takes_order(&link));
    assert_int_equal(write_all(broker, frame.data + frame.length - 1, 1), 0);
    assert_true(takes_order(&link));
    assert_false(link.closed);
    close_fd(&broker);
    assert_false(takes_order(&link));
    assert_true(link.closed);
}

static void an_unread_answer_holds_back_the_next_order_and_arrives_whole(void **state UNUSED)
{
    struct wire_reader reader = {
        .type = &portero__from_launcher__descriptor, .max_size = 16 * MIB, .max_fds = 1};
    Portero__FromLauncher answer = PORTERO__FROM_LAUNCHER__INIT;
    AUTO_MESSAGE Portero__FromLauncher *received = NULL;
    AUTO_FREE char *text = memset(xcalloc(8 * MIB + 1, 1), 'x', 8 * MIB);
    AUTO_FDS struct wire_fds fds = {0};
    AUTO_BUF struct buf frame = BUF(KIB);
    struct broker_link link;
    AUTO_CLOSE int broker = connect_link(&link);
    int orders = 0;

    answer.error = text;
    broker_link_answer(&link, &answer, STDERR_FILENO);
    pack_order(&frame);
    assert_int_equal(write_all(broker, frame.data, frame.length), 0);
    assert_false(takes_order(&link));
    assert_int_equal(broker_link_events(&link), POLLOUT);

    while (wire_read(&reader, broker, &received, &fds) == WIRE_AGAIN)
        orders += takes_order(&link);
    assert_true(received && equal(received->error, text));
    assert_int_equal(fds.count, 1);
    assert_int_equal(orders, 1);
    assert_int_equal(broker_link_events(&link), POLLIN);
    buf_free(&link.unsent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(half_an_order_is_not_waited_for),
        cmocka_unit_test(an_unread_answer_holds_back_the_next_order_and_arrives_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
