/* From options to the pictures that they name. */
#pragma once

#include "dataset/collection.h"
#include "train/options.h"

typedef struct {
  GraftCollection *main;  /* --images and the concepts */
  GraftCollection *prior; /* the class pictures, or NULL */
} GraftGathering;

static inline gboolean
graft_options_name_pictures(const GraftOptions *options)
{
  return options->images != NULL || options->concepts[0] != NULL;
}

/* Scans every folder. A concept without pictures is left for graft_collection_check(). */
gboolean graft_gathering_scan(GraftGathering *gathering, const GraftOptions *options,
                              const GraftProgress *progress, GError **error);
void graft_gathering_clear(GraftGathering *gathering);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftGathering, graft_gathering_clear)

/* Settles a resolution of auto: the largest of the several, or else @usual. */
void graft_options_settle_resolution(GraftOptions *options, int usual);

/* Arranges the pictures for @options, and settles those that depend on them: the hold-out, the
 * masked loss, and the steps that the epochs come to. */
gboolean graft_gathering_arrange(GraftGathering *gathering, GraftOptions *options, int multiple,
                                 GError **error);
