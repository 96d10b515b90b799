/* Encoded images and captions on disk, shared by all runs. A key covers everything that shapes
 * its entry. An entry that is missing, damaged or of another version is simply a miss. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

char *graft_cache_folder(void);

/* Each of these counts as a use of the entry; see cache-space.h. */
gboolean graft_cache_has(GraftDigest key);
gboolean graft_cache_read(GraftDigest key, float *values, gsize count);
gboolean graft_cache_write(GraftDigest key, const float *values, gsize count, GError **error);
