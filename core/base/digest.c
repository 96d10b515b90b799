#include "base/digest.h"

#include <xxhash.h>

GraftDigest
graft_digest(const void *data, gsize size)
{
  XXH128_hash_t hash = XXH3_128bits(data, size);
  return (GraftDigest){hash.high64, hash.low64};
}

GraftDigest
graft_digest_add(GraftDigest before, const void *data, gsize size)
{
  GraftDigest pair[] = {before, graft_digest(data, size)};
  return graft_digest(pair, sizeof pair);
}

GraftDigest
graft_digest_add_text(GraftDigest before, const char *text)
{
  return graft_digest_add(before, text, strlen(text));
}

gboolean
graft_digest_equal(GraftDigest a, GraftDigest b)
{
  return a.high == b.high && a.low == b.low;
}

GraftDigestHex
graft_digest_hex(GraftDigest digest)
{
  GraftDigestHex hex;
  g_snprintf(hex.text, sizeof hex.text, "%016" G_GINT64_MODIFIER "x%016" G_GINT64_MODIFIER "x",
             digest.high, digest.low);
  return hex;
}

gboolean
graft_digest_parse(const char *hex, GraftDigest *digest)
{
  g_autofree char *high = g_strndup(hex, 16);

  if (strlen(hex) != 32 || strspn(hex, "0123456789abcdef") != 32)
    return FALSE;
  *digest = (GraftDigest){g_ascii_strtoull(high, NULL, 16), g_ascii_strtoull(hex + 16, NULL, 16)};
  return TRUE;
}

guint
graft_digest_hash(const void *digest)
{
  return (guint) ((const GraftDigest *) digest)->low;
}

gboolean
graft_digest_key_equal(const void *a, const void *b)
{
  return graft_digest_equal(*(const GraftDigest *) a, *(const GraftDigest *) b);
}
