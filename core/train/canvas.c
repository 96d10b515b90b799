#include "train/canvas.h"

#include <math.h>

#define MAX_REFERENCE_AREA (1024 * 1024)

/* As the pipelines of diffusers have it: shrunk only if it is large, and trimmed to whole patches.
 */
static GraftCrop
fit_reference(GraftSize size, int multiple)
{
  double shrink = MIN(1, sqrt(MAX_REFERENCE_AREA / ((double) size.width * size.height)));
  GraftSize scaled = {(int) (size.width * shrink), (int) (size.height * shrink)};
  GraftSize kept = {scaled.width / multiple * multiple, scaled.height / multiple * multiple};

  return (GraftCrop){scaled, kept, (scaled.width - kept.width) / 2,
                     (scaled.height - kept.height) / 2, FALSE};
}

/* With a @bucket, the reference is scaled to that, as in training. */
static gboolean
add_reference(GraftCanvas *canvas, const GraftModel *model, const char *path,
              const GraftSize *bucket, GError **error)
{
  GraftFrame *frame = &canvas->frame;

  if (!model->edits)
    return graft_refuse(
      error,
      _("%s takes no reference pictures. Leave out --reference, or choose a model that edits."),
      model->title);
  if (frame->n_references == GRAFT_MAX_REFERENCES)
    return graft_refuse(error, _("“%s” takes at most %d pictures. Remove some."), "reference",
                        GRAFT_MAX_REFERENCES);

  g_autoptr(GraftImage) image = graft_image_load(path, 0, NULL, error);
  if (image == NULL)
    return FALSE;

  GraftCrop crop = bucket != NULL ? graft_bucket_crop(image->size, *bucket, NULL)
                                  : fit_reference(image->size, model->latents.multiple);
  if (crop.size.width == 0 || crop.size.height == 0)
    return graft_refuse(
      error, _("“%s” is too small or too narrow for a reference. Choose another picture."), path);

  float *pixels = canvas->references[frame->n_references] =
    g_new(float, 3UL * crop.size.width * crop.size.height);
  graft_image_crop(image, crop, pixels);
  frame->references[frame->n_references++] = crop.size;
  return TRUE;
}

GraftCanvas *
graft_canvas_new(const GraftOptions *options, const GraftModel *model, const GraftItem *example,
                 GError **error)
{
  g_autoptr(GraftCanvas) canvas = g_new0(GraftCanvas, 1);
  GraftFrame *frame = &canvas->frame;

  for (char **path = options->references; *path != NULL; path++)
    if (!add_reference(canvas, model, *path, NULL, error))
      return NULL;
  for (int i = 0;
       options->references[0] == NULL && example != NULL && i < example->picture->n_references; i++)
    if (!add_reference(canvas, model, example->picture->references[i]->path,
                       &example->buckets[example->n_buckets - 1], error))
      return NULL;

  frame->size = (GraftSize){options->resolution, options->resolution};
  if (frame->n_references > 0)
    frame->size = graft_size_round_down(graft_bucket_for(frame->references[0], options->resolution),
                                        model->latents.multiple);
  return g_steal_pointer(&canvas);
}

void
graft_canvas_free(GraftCanvas *canvas)
{
  for (int i = 0; i < canvas->frame.n_references; i++)
    g_free(canvas->references[i]);
  g_free(canvas);
}
