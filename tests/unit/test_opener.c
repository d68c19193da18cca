/* Which files the keyring's opener hands out. */
#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "broker/workers/keyring/keyring.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

struct keyring keyring;

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *where UNUSED)
{
    return remove(path);
}

static bool opens(const char *path, int flags)
{
    struct fault fault;
    AUTO_CLOSE int fd = opener_open(path, flags, &fault);

    assert_true(fd >= 0 || errno == EACCES);
    return fd >= 0;
}

static void only_the_files_of_the_grants_secrets_open(void **state UNUSED)
{
    static const char *const others[] = {"signing.key",
                                         "store/data.mdb",
                                         "secrets/other",
                                         "secrets/ours.2031-01",
                                         "spend/other.2031-01",
                                         "spend/ours/../..",
                                         "spend/ours",
                                         "secrets/../signing.key",
                                         "store",
                                         "secrets",
                                         ".",
                                         ""};
    Portero__KeyringSetup setup = PORTERO__KEYRING_SETUP__INIT;
    Portero__KeyringSetup__Entry entry = {.secret = "ours"};
    char root[] = "/tmp/portero-test-XXXXXX";
    struct fault fault;

    setup.entries = (Portero__KeyringSetup__Entry *[]){&entry};
    setup.n_entries = 1;
    assert_non_null(mkdtemp(root));
    AUTO_CLOSE int folder = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    keyring = (struct keyring){.setup = &setup, .state = folder};
    assert_int_equal(mkdirat(folder, "secrets", 0700) | mkdirat(folder, "store", 0700), 0);
    assert_int_equal(mknodat(folder, "secrets/ours", S_IFREG | 0600, 0), 0);

    assert_true(opens("spend", O_DIRECTORY) && opens("totals", O_DIRECTORY));
    assert_true(opens("spend/ours.2031-01", O_RDWR | O_CREAT | O_APPEND));
    assert_true(opens("totals/ours.2031-01", O_WRONLY | O_CREAT));
    AUTO_CLOSE int secret = opener_open("secrets/ours", O_RDWR, &fault);
    assert_int_equal(fcntl(secret, F_GETFL) & O_ACCMODE, O_RDONLY);
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(opens(others[i], O_RDONLY) || opens(others[i], O_RDWR | O_CREAT) ||
                     opens(others[i], O_DIRECTORY));
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_files_of_the_grants_secrets_open)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
