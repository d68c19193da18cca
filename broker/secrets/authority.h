/* The file of the CA that only capsules trust: a checksum line, then its certificate and key as
 * PEM. The proxy makes and parses the PEM; here it is only text. */
#pragma once

#include "proto/buf.h"
#include "proto/fault.h"

#define CERTIFICATE_BEGIN "-----BEGIN CERTIFICATE-----"
#define CERTIFICATE_END "-----END CERTIFICATE-----"

/* Fills the empty `pem`. fault->code is ENOENT if there is no file yet. */
int authority_read(int state, const char *state_path, struct buf *pem, struct fault *fault);

/* Of several first runs at once, the first to get here wins, and the rest also succeed. */
int authority_write(int state, const char *state_path, const char *pem, struct fault *fault);
