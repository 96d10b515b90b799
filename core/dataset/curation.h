/* What the user has decided about images: which are excluded, and how they are cropped and trimmed.
 * A folder keeps that in one file beside them, by their content. See docs/formats.md. */
#pragma once

#include "base/digest.h"
#include "dataset/bucket.h"
#include "dataset/video-clip.h"

#define GRAFT_CURATION_FILE "graft-dataset.json"

/* All zero for an image that is trained on as it is. */
typedef struct {
  gboolean is_excluded;
  GraftRect crop; /* of the upright image */
  GraftTrim trim;
} GraftCuration;

static inline gboolean
graft_curation_equal(GraftCuration a, GraftCuration b)
{
  return memcmp(&a, &b, sizeof a) == 0;
}

static inline gboolean
graft_curation_is_plain(GraftCuration curation)
{
  return graft_curation_equal(curation, (GraftCuration){0});
}

typedef struct {
  GraftDigest id; /* of the image's content */
  char *name;     /* of its file, which only tells exact copies apart */
  GraftCuration curation;
} GraftCurationEntry;

/* Both give an array of GraftCurationEntry. A file that does not exist has none. */
GArray *graft_curation_parse(const char *text, const char *name, GError **error);
GArray *graft_curation_read(const char *path, GError **error);
char *graft_curation_format(const GArray *entries);

typedef struct {
  GraftDigest id;
  char *path;   /* of the image */
  char *origin; /* the path that its entry had, if it has been renamed or moved; or NULL */
  GraftCuration curation;
  gboolean is_kept; /* even if it is plain, lest the image take over the entry of a copy */
} GraftCurationChange;

GArray *graft_curation_changes_new(void); /* which owns their paths */

/* Changes those entries and no others, and removes a file that is left without any. */
gboolean graft_curation_save(const GArray *changes, GError **error);
