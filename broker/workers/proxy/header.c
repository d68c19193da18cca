#include "broker/workers/proxy/header.h"

#include <sodium.h>

static bool is_git_route(const char *path)
{
    return ends_with(path, "/info/refs") || ends_with(path, "/git-upload-pack") ||
           ends_with(path, "/git-receive-pack") || strstr(path, "/info/lfs/");
}

/* Without a user, the value is itself USER:PASSWORD. */
static struct locked basic(const char *user, const ProtobufCBinaryData *value)
{
    AUTO_LOCKED struct locked login = locked_new(strlen(user) + 1 + value->len);

    if (*user) {
        locked_add(&login, user, strlen(user));
        locked_add(&login, ":", 1);
    }
    locked_add(&login, value->data, value->len);

    size_t size = sodium_base64_encoded_len(login.length, sodium_base64_VARIANT_ORIGINAL);
    struct locked text = locked_new(6 + size);
    locked_add(&text, "Basic ", 6);
    sodium_bin2base64((char *)text.data + text.length, size, login.data, login.length,
                      sodium_base64_VARIANT_ORIGINAL);
    text.length += size - 1;
    return text;
}

struct locked header_value(const Portero__Credential *credential)
{
    const ProtobufCBinaryData *value = &credential->value;

    if (*credential->header)
        return locked_copy(value->data, value->len);
    if (*credential->user)
        return basic(credential->user, value);
    if (is_git_route(credential->path))
        return basic(memchr(value->data, ':', value->len) ? "" : "x-access-token", value);

    struct locked text = locked_new(7 + value->len);
    locked_add(&text, "Bearer ", 7);
    locked_add(&text, value->data, value->len);
    return text;
}
