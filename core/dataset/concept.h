/* A concept is a folder of images with settings of its own. It is written on one line:
 *
 *   photos/dog | repeats=3 | prompt=a photo of sks dog
 *
 * A bar only divides where a key and "=" follow it, so paths and prompts may contain bars. */
#pragma once

#include "base/error.h"
#include "base/limits.h"

typedef struct {
  int count;
  int sides[GRAFT_MAX_RESOLUTIONS]; /* rising */
} GraftResolutions;

/* Such as "512, 768". Empty text gives none. */
gboolean graft_resolutions_parse(const char *text, GraftResolutions *resolutions, GError **error);
char *graft_resolutions_format(const GraftResolutions *resolutions);

/* What is NULL or has no entries is the run's. */
typedef struct {
  char *images, *reference_images, *masks; /* absolute, like the next two */
  GStrv more_references; /* the folders after the first, if reference-images is repeated; or NULL */
  char *captions;        /* a table of them, whose paths start at @images */
  char *prompt;
  char *trigger; /* "" for none */
  int repeats;
  double weight; /* of its images' loss */
  GraftResolutions resolutions;
  gboolean is_flat;           /* subfolders=off */
  gboolean is_off;            /* enabled=off */
  gboolean is_regularisation; /* type=regularisation */
} GraftConcept;

GraftConcept *graft_concept_new(const char *images);
void graft_concept_free(GraftConcept *concept);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftConcept, graft_concept_free)

/* Adds a folder of reference images after those that it has. */
gboolean graft_concept_add_references(GraftConcept *concept, const char *folder, GError **error);

/* Relative paths start at @base, or at the working folder if that is NULL. */
GraftConcept *graft_concept_parse(const char *line, const char *base, GError **error);

/* Leaves out the defaults. Paths within @base, unless that is NULL, are written from there. */
char *graft_concept_format(const GraftConcept *concept, const char *base);
