/* Fast 128-bit fingerprints of content, for cache keys and checksums. Not for security. */
#pragma once

#include <glib.h>

typedef struct {
  guint64 high, low;
} GraftDigest;

typedef struct {
  char text[33];
} GraftDigestHex;

GraftDigest graft_digest(const void *data, gsize size);

/* The digest of @before followed by more content. */
GraftDigest graft_digest_add(GraftDigest before, const void *data, gsize size);
GraftDigest graft_digest_add_text(GraftDigest before, const char *text);

gboolean graft_digest_equal(GraftDigest a, GraftDigest b);
GraftDigestHex graft_digest_hex(GraftDigest digest);
gboolean graft_digest_parse(const char *hex, GraftDigest *digest);

/* For a GHashTable whose keys point to digests. */
guint graft_digest_hash(const void *digest);
gboolean graft_digest_key_equal(const void *a, const void *b);
