/* Storing and removing secrets, and writing their marks. Only the command line does this. */
#include "broker/secrets/change.h"

#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/file.h>

#include "broker/shared/marks.h"
#include "proto/io.h"
#include "proto/places.h"
#include "proto/wire.h"

static void marks_init(struct marks *marks)
{
    *marks = (struct marks){.head.format = MARKS_FORMAT};
    if (sodium_init() < 0)
        die("cannot start libsodium");
    randombytes_buf(marks->head.salt, sizeof(marks->head.salt));
    randombytes_buf(&marks->head.multiplier, sizeof(marks->head.multiplier));
    marks->head.multiplier |= 1;
}

static void marks_add(struct marks *marks, const char *name, const uint8_t *value, size_t length)
{
    AUTO_FORMS struct forms forms;

    forms_make(&forms, value, length < FORM_MIN_LENGTH ? 0 : length);
    for (size_t i = 0; i < forms.count && marks->head.count < MAX_MARKS; i++) {
        const struct form *form = &forms.items[i];
        struct mark *mark = APPEND(marks->items, marks->head.count);
        mark->length = (uint32_t)form->length;
        mark->anchor = marks_anchor(marks, form->bytes);
        crypto_shorthash_siphashx24(mark->hash, form->bytes, form->length, marks->head.salt);
        snprintf(mark->what, sizeof(mark->what), "the stored secret \"%s\"", name);
    }
}

static int marks_write(struct marks *marks, int state, struct fault *fault)
{
    AUTO_CLOSE int fd =
        openat(state, MARKS_FILE, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
    AUTO_BUF struct buf file = BUF(sizeof(marks->head) + MAX_MARKS * sizeof(struct mark));

    marks_checksum(&marks->head, marks->items, marks->head.checksum);
    buf_add(&file, &marks->head, sizeof(marks->head));
    buf_add(&file, marks->items, marks->head.count * sizeof(struct mark));
    if (fd < 0 || file.failed || write_all(fd, file.data, file.length) < 0 ||
        ftruncate(fd, (off_t)file.length) < 0 || fsync(fd) < 0)
        return fail_errno(fault, "leak checks do not know the stored secrets as they are now: "
                                 "cannot write " MARKS_FILE);
    return 0;
}

int secret_lock(int state, struct fault *fault)
{
    AUTO_CLOSE int folder = place_open_folder(state, SECRETS_FOLDER, fault);

    if (folder < 0)
        return -1;
    if (flock(folder, LOCK_EX) < 0 || fsync(state) < 0)
        return fail_errno(fault, "cannot lock the secrets");
    return take_fd(&folder);
}

int secret_renew_marks(int state, struct fault *fault)
{
    AUTO_LIST struct list names = {0};
    struct marks marks;

    if (secret_names(state, &names, fault) < 0)
        return -1;
    marks_init(&marks);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_SECRET struct secret secret = {0};
        /* One damaged file must not keep the others from being changed, nor itself from going. */
        if (secret_load(state, names.items[i], &secret, fault) == 0)
            marks_add(&marks, names.items[i], secret.value.data, secret.value.length);
    }
    int result = marks_write(&marks, state, fault);
    marks_free(&marks);
    return result;
}

int secret_save(int state, const char *name, const Portero__Secret *settings,
                const struct locked *value, struct fault *fault)
{
    AUTO_CLOSE int folder = secret_lock(state, fault);
    AUTO_BUF struct buf frame = BUF(SECRET_MAX_FILE - VALUE_MAX_LENGTH);
    Portero__Secret stamped = *settings;
    uint8_t id[SECRET_ID_SIZE], blank[SECRET_SUM_SIZE] = {0};

    if (folder < 0)
        return -1;
    randombytes_buf(id, sizeof(id));
    stamped.v = SECRET_FORMAT;
    stamped.id = (ProtobufCBinaryData){sizeof(id), id};
    stamped.checksum = (ProtobufCBinaryData){sizeof(blank), blank};
    stamped.time_ns = clock_wall_ns();
    if (!wire_pack(&frame, &stamped.base))
        return fail(fault, "the secret's settings are larger than 248 KiB");
    secret_checksum(frame.data + sizeof(uint32_t), frame.length - sizeof(uint32_t), value,
                    frame.data + frame.length - SECRET_SUM_SIZE);

    AUTO_LOCKED struct locked file = locked_new(frame.length + value->length);
    locked_add(&file, frame.data, frame.length);
    locked_add(&file, value->data, value->length);
    if (replace_file(folder, name, file.data, file.length, 0600) < 0)
        return fail_errno(fault, "cannot store the secret \"%s\"", name);
    return secret_renew_marks(state, fault);
}

int secret_remove(int state, const char *name, struct fault *fault)
{
    AUTO_CLOSE int folder = secret_lock(state, fault);

    if (folder < 0)
        return -1;
    errno = ENOENT;
    if (secret_name_valid(name) && unlinkat(folder, name, 0) == 0 && fsync(folder) == 0)
        return secret_renew_marks(state, fault);
    if (errno == ENOENT)
        return fail(fault, "there is no secret \"%s\"; `portero secret list` shows them", name);
    return fail_errno(fault, "cannot remove the secret \"%s\"", name);
}
