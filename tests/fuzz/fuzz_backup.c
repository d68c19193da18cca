/* The log of a direct run, as a subverted portero-backup could write it. */
#include <fcntl.h>

#include "proto/io.h"
#include "tests/fuzz/fuzz.h"
#include "tools/changes/backup_log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ChangeSource source = PORTERO__CHANGE_SOURCE__INIT;
    struct backup_log log = {0};
    AUTO_CLOSE int folder = open("/tmp", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int file = openat(folder, "log", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    source.scopes = (char *[]){"/p"};
    source.n_scopes = 1;
    require(write_all(file, data, size) == 0 && backup_log_read(&log, folder, &source) == 0);
    for (size_t i = 0; i < log.path_count; i++) {
        const char *path = log.paths[i].path;
        require(equal(path, "/p") || starts_with(path, "/p/"));
        require(!strstr(path, "/../") && !ends_with(path, "/..") && backup_log_find(&log, path));
        require(!i || strcmp(log.paths[i - 1].path, path) < 0);
        require(backup_path_at(&log.paths[i], INT64_MIN)->state);
    }
    backup_log_free(&log);
    return 0;
}
