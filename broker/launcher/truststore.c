#include "broker/launcher/truststore.h"

#include <sodium.h>

enum {
    OCTET_STRING = 0x04,
    BMP_STRING = 0x1e,
    SEQUENCE = 0x30,
    SET = 0x31,
    EXPLICIT = 0xa0,
};

/* Whole DER values. */
#define VERSION_3 "\x02\x01\x03"
#define OID_DATA "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"
#define OID_CERT_BAG "\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"
#define OID_X509 "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
#define OID_FRIENDLY_NAME "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14"
/* Java takes only certificates with this attribute of Oracle's, here for any purpose. */
#define TRUSTED                                                                                    \
    "\x30\x16\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01\x31\x06\x06\x04\x55\x1d\x25" \
    "\x00"

/* Makes all of `value` the content of one DER value, after `first`, which holds no zero byte. */
static void wrap(struct buf *value, uint8_t tag, const char *first)
{
    struct buf whole = BUF(value->limit);
    size_t length = strlen(first) + value->length;
    unsigned bytes = length < 0x80 ? 0 : length <= 0xff ? 1 : length <= 0xffff ? 2 : 3;

    whole.failed = value->failed || length > 0xffffff;
    buf_reserve(&whole, 2 + bytes + length);
    buf_add_byte(&whole, tag);
    buf_add_byte(&whole, (uint8_t)(bytes ? 0x80 | bytes : length));
    while (bytes--)
        buf_add_byte(&whole, (uint8_t)(length >> 8 * bytes));
    buf_add_text(&whole, first);
    buf_add(&whole, value->data, value->length);
    buf_free(value);
    *value = whole;
}

/* SEQUENCE { oid, [0] OCTET STRING }: a ContentInfo or a CertBag. */
static void wrap_typed(struct buf *value, const char *oid)
{
    wrap(value, OCTET_STRING, "");
    wrap(value, EXPLICIT, "");
    wrap(value, SEQUENCE, oid);
}

static void add_attributes(struct buf *bag, size_t number)
{
    AUTO_FREE char *name = xformat("portero-%zu", number);
    AUTO_BUF struct buf attributes = BUF(KIB);

    for (const char *letter = name; *letter; letter++)
        buf_add(&attributes, (char[]){0, *letter}, 2);
    wrap(&attributes, BMP_STRING, "");
    wrap(&attributes, SET, "");
    wrap(&attributes, SEQUENCE, OID_FRIENDLY_NAME);
    buf_add(&attributes, TRUSTED, sizeof(TRUSTED) - 1);
    wrap(&attributes, SET, "");
    buf_add(bag, attributes.data, attributes.length);
}

static void add_bag(struct buf *out, const char *certificate, size_t number)
{
    AUTO_BUF struct buf bag = BUF(MIB);
    uint8_t *room = buf_reserve(&bag, strlen(certificate));
    size_t length = 0;

    if (!room ||
        sodium_base642bin(room, strlen(certificate), certificate, strlen(certificate), " \t\r\n",
                          &length, NULL, sodium_base64_VARIANT_ORIGINAL) < 0 ||
        !length)
        return;
    buf_commit(&bag, length);
    wrap_typed(&bag, OID_X509);
    wrap(&bag, EXPLICIT, "");
    add_attributes(&bag, number);
    wrap(&bag, SEQUENCE, OID_CERT_BAG);
    out->failed |= bag.failed;
    buf_add(out, bag.data, bag.length);
}

void truststore_write(struct buf *out, const struct list *certificates)
{
    for (size_t i = 0; i < certificates->count; i++)
        add_bag(out, certificates->items[i], i);
    wrap(out, SEQUENCE, ""); /* SafeContents */
    wrap_typed(out, OID_DATA);
    wrap(out, SEQUENCE, ""); /* AuthenticatedSafe */
    wrap_typed(out, OID_DATA);
    wrap(out, SEQUENCE, VERSION_3);
}
