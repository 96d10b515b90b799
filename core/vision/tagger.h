/* A WD tagger: a ViT that gives a probability for each of Danbooru's common tags. */
#pragma once

#include "vision/inference.h"
#include "vision/tags.h"

typedef struct {
  GraftInference *inference;
  GraftNetwork *network;
  const GraftPlan *plan;
  int side;     /* of the square that it sees */
  GArray *tags; /* GraftTag */
} GraftTagger;

/* It starts @inference, which must be freed first. */
GraftTagger *graft_tagger_open(const char *source, GraftInference *inference,
                               const GraftProgress *progress, GError **error);
void graft_tagger_free(GraftTagger *tagger);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftTagger, graft_tagger_free)

/* One for each tag: its mean over @count @images. */
float *graft_tagger_predict(GraftTagger *tagger, GraftImage *const *images, int count,
                            GCancellable *cancellable, GError **error);
