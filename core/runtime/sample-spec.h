/* What samples are drawn on: their size, and the images that an edit or a clip starts from. */
#pragma once

#include "dataset/collection.h"
#include "models/model.h"
#include "options/options.h"

typedef struct {
  GraftBatchShape shape;                   /* the sizes only */
  float *references[GRAFT_MAX_REFERENCES]; /* pixels */
  float *first_frame; /* the pixels of a clip's first frame, if the model takes that */
} GraftSampleSpec;

/* The size of an image or clip when nothing gives it proportions. @options are resolved. */
static inline GraftSize
graft_options_square(const GraftOptions *options)
{
  return (GraftSize){options->resolution, options->resolution,
                     options->frames > 1 ? options->frames : 0};
}

/* The references are those of @options, or else those of @example, which may be NULL. */
GraftSampleSpec *graft_sample_spec_new(const GraftOptions *options, const GraftModel *model,
                                       const GraftItem *example, GError **error);
void graft_sample_spec_free(GraftSampleSpec *sample_spec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSampleSpec, graft_sample_spec_free)

/* Says that @model takes exactly one reference. */
gboolean graft_sample_spec_refuse_first_frames(const GraftModel *model, GError **error);
