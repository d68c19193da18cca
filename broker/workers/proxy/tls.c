#include "broker/workers/proxy/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "broker/shared/url.h"

#define SYSTEM_ROOTS "/etc/ssl/certs"

enum {
    DAY = 24 * 60 * 60,
    AUTHORITY_DAYS = 100 * 365,
    LEAF_DAYS = 30,
    KEPT_LEAVES = 64,
};

struct tls {
    struct buf authority_pem, cacert;
    SSL_CTX *accepting, *connecting;
    X509 *authority;
    EVP_PKEY *authority_key, *leaf_key;
    struct leaf {
        char *host;
        X509 *certificate;
        time_t made;
    } leaves[KEPT_LEAVES];
    size_t next_leaf;
};

static void must(bool succeeded)
{
    if (!succeeded)
        die("OpenSSL failed: %s", ERR_error_string(ERR_get_error(), NULL));
}

static X509 *certificate_new(EVP_PKEY *key, const char *name, long days)
{
    X509 *certificate = X509_new();
    BIGNUM *serial = BN_new();

    must(key && certificate && serial && X509_set_version(certificate, X509_VERSION_3) &&
         BN_rand(serial, 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
         BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
         X509_time_adj_ex(X509_getm_notBefore(certificate), -2, 0, NULL) &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), (int)days, 0, NULL) &&
         X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                    (const unsigned char *)name, -1, -1, 0) &&
         X509_set_pubkey(certificate, key));
    BN_free(serial);
    return certificate;
}

static void extend(X509 *certificate, X509 *issuer, int id, const char *value)
{
    X509V3_CTX context;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, id, value);
    must(extension && X509_add_ext(certificate, extension, -1));
    X509_EXTENSION_free(extension);
}

/* Strict verifiers, such as Python's, want both key identifiers. */
static void sign(X509 *certificate, X509 *issuer, EVP_PKEY *key)
{
    must(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
    extend(certificate, issuer, NID_subject_key_identifier, "hash");
    extend(certificate, issuer, NID_authority_key_identifier, "keyid:always");
    must(X509_sign(certificate, key, EVP_sha256()) > 0);
}

void tls_make_authority(struct buf *pem)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = certificate_new(key, "Portero capsule CA", AUTHORITY_DAYS);
    BIO *text = BIO_new(BIO_s_mem());
    char *bytes;

    extend(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
    extend(certificate, certificate, NID_key_usage, "critical,keyCertSign,cRLSign");
    sign(certificate, certificate, key);
    must(text && PEM_write_bio_X509(text, certificate) &&
         PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL));
    long length = BIO_get_mem_data(text, &bytes);
    buf_add(pem, bytes, (size_t)length);
    BIO_free(text);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

/* Built from parts, as OpenSSL's text form would read a comma in a name as a second name. */
static void name_host(X509 *certificate, const char *host)
{
    bool numeric = host_is_address(host);
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, numeric ? GEN_IPADD : GEN_DNS, host, 0);

    must(names && name && sk_GENERAL_NAME_push(names, name) &&
         X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0) == 1);
    GENERAL_NAMES_free(names);
}

static X509 *leaf_for(struct tls *tls, const char *host)
{
    time_t now = time(NULL);

    for (struct leaf *leaf = tls->leaves; leaf < tls->leaves + KEPT_LEAVES; leaf++)
        if (leaf->host && equal(leaf->host, host) && now - leaf->made < DAY)
            return leaf->certificate;

    X509 *certificate =
        certificate_new(tls->leaf_key, strlen(host) <= 64 ? host : "Portero", LEAF_DAYS);
    extend(certificate, tls->authority, NID_basic_constraints, "critical,CA:FALSE");
    extend(certificate, tls->authority, NID_key_usage, "critical,digitalSignature");
    extend(certificate, tls->authority, NID_ext_key_usage, "serverAuth");
    name_host(certificate, host);
    sign(certificate, tls->authority, tls->authority_key);

    struct leaf *leaf = &tls->leaves[tls->next_leaf++ % KEPT_LEAVES];
    free(leaf->host);
    X509_free(leaf->certificate);
    *leaf = (struct leaf){xstrdup(host), certificate, now};
    return certificate;
}

static int choose_certificate(SSL *connection, void *fallback)
{
    struct tls *tls = SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection));
    const char *asked = SSL_get_servername(connection, TLSEXT_NAMETYPE_host_name);
    struct url url = {0};
    struct fault fault;
    bool named = asked && url_parse_authority(&url, asked, 443, &fault) == 0;
    X509 *leaf = leaf_for(tls, named ? url.host : fallback);

    url_free(&url);
    return SSL_use_cert_and_key(connection, leaf, tls->leaf_key, NULL, 1);
}

static const unsigned char http_1_1[] = "\x08http/1.1";

static int choose_protocol(SSL *connection UNUSED, const unsigned char **chosen,
                           unsigned char *chosen_length, const unsigned char *offered,
                           unsigned length, void *context UNUSED)
{
    if (!memmem(offered, length, http_1_1, sizeof(http_1_1) - 1))
        return SSL_TLSEXT_ERR_NOACK;
    *chosen = http_1_1 + 1;
    *chosen_length = http_1_1[0];
    return SSL_TLSEXT_ERR_OK;
}

static SSL_CTX *context_new(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    must(context && SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION));
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

static void set_up_accepting(struct tls *tls)
{
    BIO *text = BIO_new_mem_buf(buf_text(&tls->authority_pem), -1);

    if (!text || !(tls->authority = PEM_read_bio_X509(text, NULL, NULL, NULL)) ||
        !(tls->authority_key = PEM_read_bio_PrivateKey(text, NULL, NULL, "")))
        die("proxy-ca.pem in the state folder is damaged; remove it, and a new one is made");
    BIO_free(text);
    buf_free(&tls->authority_pem);
    tls->leaf_key = EVP_EC_gen("P-256");
    tls->accepting = context_new(TLS_server_method());
    must(SSL_CTX_set_app_data(tls->accepting, tls) && SSL_CTX_set_num_tickets(tls->accepting, 0));
    SSL_CTX_set_alpn_select_cb(tls->accepting, choose_protocol, NULL);
}

static void set_up_connecting(struct tls *tls)
{
    SSL_CTX *context = tls->connecting = context_new(TLS_client_method());
    BIO *text = BIO_new_mem_buf(buf_text(&tls->cacert), (int)tls->cacert.length);
    X509 *root;

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    must(text && SSL_CTX_set_alpn_protos(context, http_1_1, sizeof(http_1_1) - 1) == 0);
    /* Debian's hashed folder is read one root at a time; a whole bundle takes tens of ms. */
    if (access(SYSTEM_ROOTS "/ca-certificates.crt", F_OK) == 0)
        must(SSL_CTX_load_verify_dir(context, SYSTEM_ROOTS));
    else
        must(SSL_CTX_set_default_verify_paths(context));
    while ((root = PEM_read_bio_X509_AUX(text, NULL, NULL, ""))) {
        must(X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root));
        X509_free(root);
    }
    /* As in curl, what --cacert names need not be a root. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
    BIO_free(text);
    buf_free(&tls->cacert);
}

struct tls *tls_new(const char *authority, const void *cacert, size_t length)
{
    struct tls *tls = xcalloc(1, sizeof(*tls));

    tls->authority_pem = tls->cacert = BUF(INT32_MAX);
    if (!buf_add_text(&tls->authority_pem, authority) || !buf_add(&tls->cacert, cacert, length))
        die("out of memory");
    return tls;
}

SSL *tls_accept(struct tls *tls, const char *fallback)
{
    if (!tls->accepting)
        set_up_accepting(tls);
    SSL *connection = SSL_new(tls->accepting);
    must(connection);
    SSL_set_cert_cb(connection, choose_certificate, (void *)fallback);
    SSL_set_accept_state(connection);
    return connection;
}

SSL *tls_connect(struct tls *tls, const char *host)
{
    if (!tls->connecting)
        set_up_connecting(tls);
    SSL *connection = SSL_new(tls->connecting);
    must(connection);
    X509_VERIFY_PARAM *wanted = SSL_get0_param(connection);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (host_is_address(host))
        must(X509_VERIFY_PARAM_set1_ip_asc(wanted, host));
    else
        must(X509_VERIFY_PARAM_set1_host(wanted, host, 0) &&
             SSL_set_tlsext_host_name(connection, host));
    SSL_set_connect_state(connection);
    return connection;
}
