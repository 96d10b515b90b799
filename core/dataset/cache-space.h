/* The disk space of Graft's caches: how much they take, their limit, and clearing them. Downloaded
 * models are in Hugging Face's cache, and nothing here touches them. */
#pragma once

#include "base/error.h"

typedef struct {
  guint64 encoded, weights; /* bytes of encoded images and captions, and of converted weights */
  guint64 entries;          /* of the first */
} GraftCacheUse;

char *graft_cache_home(void);
GraftCacheUse graft_cache_measure(void);

/* Of encoded images and captions, in GiB. It belongs to the computer, and not to a run. Settings
 * that cannot be read set @error and give the default. */
double graft_cache_limit(GError **error);
gboolean graft_cache_set_limit(const char *text, GError **error);

/* While a lease is held, by any process, all entries that were used since it began stay. A run
 * would survive their loss, but would have to bring its encoders back between steps. */
typedef struct GraftCacheLease GraftCacheLease;

GraftCacheLease *graft_cache_lease_new(void); /* NULL if the cache cannot be written */
void graft_cache_lease_free(GraftCacheLease *lease);

/* Removes the entries that were used longest ago, until the rest is within the limit. */
void graft_cache_trim(void);

/* Removes all entries and converted weights. A run that has mapped the weights keeps them. */
gboolean graft_cache_clear(GError **error);
