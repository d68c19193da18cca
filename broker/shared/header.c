#include "broker/shared/header.h"

#include <sodium.h>

const char *header_name(const Portero__Secret *settings)
{
    return *settings->header ? settings->header : "Authorization";
}

static bool is_git_route(const char *path)
{
    return ends_with(path, "/info/refs") || ends_with(path, "/git-upload-pack") ||
           ends_with(path, "/git-receive-pack") || strstr(path, "/info/lfs/");
}

/* Without a user, the value is itself USER:PASSWORD. */
static struct locked basic(const char *user, const struct locked *value)
{
    AUTO_LOCKED struct locked login = locked_new(strlen(user) + 1 + value->length);

    if (*user) {
        locked_add(&login, user, strlen(user));
        locked_add(&login, ":", 1);
    }
    locked_add(&login, value->data, value->length);

    size_t size = sodium_base64_encoded_len(login.length, sodium_base64_VARIANT_ORIGINAL);
    struct locked text = locked_new(6 + size);
    locked_add(&text, "Basic ", 6);
    sodium_bin2base64((char *)text.data + text.length, size, login.data, login.length,
                      sodium_base64_VARIANT_ORIGINAL);
    text.length += size - 1;
    return text;
}

struct locked header_value(const Portero__Secret *settings, const struct locked *value,
                           const char *path)
{
    if (*settings->header)
        return locked_copy(value->data, value->length);
    if (*settings->user)
        return basic(settings->user, value);
    if (is_git_route(path))
        return basic(memchr(value->data, ':', value->length) ? "" : "x-access-token", value);

    struct locked text = locked_new(7 + value->length);
    locked_add(&text, "Bearer ", 7);
    locked_add(&text, value->data, value->length);
    return text;
}
