/* A vision model that Graft downloads when it is first used. People see its size and its licence
 * before that. */
#pragma once

#include "base/progress.h"

typedef struct {
  const char *title;
  const char *id; /* on the hub */
  const char *licence;
  guint64 bytes;
} GraftOffer;

/* Whether the hub's cache has its weights. It makes no connection. */
gboolean graft_offer_is_on_disk(const GraftOffer *offer);

/* Such as "DINOv2 Small (84 MiB, Apache 2.0)". */
char *graft_offer_describe(const GraftOffer *offer);

/* These two go around the opening of its id, and do nothing if it is on disk or @offer is NULL. The
 * first says what will be downloaded, and the second adds what is missing to an @error. */
void graft_offer_announce(const GraftOffer *offer, const GraftProgress *progress);
void graft_offer_explain(const GraftOffer *offer, GError **error);
