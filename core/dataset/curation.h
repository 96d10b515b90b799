/* What the user has decided about images: which are excluded, and how they are cropped and trimmed.
 * A folder keeps that in one file beside them, by their content. What cannot be written there goes
 * to a file of the user's own, whose entries come first. See docs/formats.md. */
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

/* The file that has the last word on the images in @folder; or NULL if there is none. */
char *graft_curation_find(const char *folder);

/* Both give an array of GraftCurationEntry. A folder without a file has none. */
GArray *graft_curation_parse(const char *text, const char *name, GError **error);
GArray *graft_curation_read(const char *folder, GError **error);
char *graft_curation_format(const GArray *entries);

/* An entry whose image has left its folder, perhaps for another concept. */
typedef struct {
  GraftCurationEntry entry;
  char *folder;
} GraftStray;

/* strays.c: those in and just within a run's @folders, of which any may be NULL. Finding them once
 * spares each concept a search through all others. */
GArray *graft_strays_find(const GPtrArray *folders);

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
