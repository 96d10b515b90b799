/* The size of generated samples, and the images that an edit or a video starts from. */
#pragma once

#include "dataset/collection.h"
#include "runtime/encoders.h"

typedef struct {
  GraftBatchShape shape;   /* the sizes only */
  GraftSourceData sources; /* the references or the first frame, whose pixels it owns */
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
void graft_sample_spec_free(GraftSampleSpec *spec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSampleSpec, graft_sample_spec_free)

/* Says that @model takes exactly one reference. */
gboolean graft_sample_spec_refuse_first_frames(const GraftModel *model, GError **error);
