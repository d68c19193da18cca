/* The filter of a confined program, tried on the kernel: its own calls, the basic ones, no other.
 */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "proto/lockdown.h"

/* The errno of one call in a child that is locked down, or minus the signal that ended it. An
 * argument of -1 stands for the child itself. */
static int try_call(long number, long first, long second, long third)
{
    static const int own[] = {SCMP_SYS(getuid), __PNR_socketcall, SCMP_SYS(umask)};
    pid_t child = fork();
    int status;

    if (child == 0) {
        first = first == -1 ? getpid() : first;
        second = second == -1 ? getpid() : second;
        signal(SIGSYS, SIG_DFL);
        lockdown_memory(); /* no core dump */
        lockdown_syscalls(own, COUNT(own));
        int error = syscall(number, first, second, third, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) < 0
                        ? errno
                        : 0;
        syscall(SYS_exit_group, error);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void test_only_listed_and_basic_calls_work(UNUSED void **state)
{
    assert_int_equal(try_call(SYS_getuid, 0, 0, 0), 0);
    assert_int_equal(try_call(SYS_umask, 0, 0, 0), 0);
    assert_int_equal(try_call(SYS_gettid, 0, 0, 0), 0);
    assert_int_equal(try_call(SYS_getgid, 0, 0, 0), ENOSYS);
    assert_int_equal(try_call(SYS_openat, AT_FDCWD, (long)"/", O_RDONLY), ENOSYS);
#ifdef __x86_64__
    assert_int_equal(try_call(SYS_getuid | __X32_SYSCALL_BIT, 0, 0, 0), -SIGSYS);
#endif
}

static void test_some_calls_depend_on_their_arguments(UNUSED void **state)
{
    assert_int_equal(try_call(SYS_tgkill, -1, -1, 0), 0);
    assert_int_equal(try_call(SYS_tgkill, getpid(), getpid(), 0), ENOSYS);
    assert_int_equal(try_call(SYS_mmap, 0, 4096, PROT_READ), 0);
    assert_int_equal(try_call(SYS_mmap, 0, 4096, PROT_READ | PROT_EXEC), ENOSYS);
    assert_int_equal(try_call(SYS_fcntl, STDERR_FILENO, F_GETFD, 0), 0);
    assert_int_equal(try_call(SYS_fcntl, STDERR_FILENO, F_SETOWN, 0), ENOSYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_listed_and_basic_calls_work),
        cmocka_unit_test(test_some_calls_depend_on_their_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
