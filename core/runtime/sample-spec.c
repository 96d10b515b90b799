#include "runtime/sample-spec.h"

#include "base/file.h"

#include <math.h>

#define MAX_REFERENCE_AREA (1024 * 1024)

/* As the pipelines of diffusers have it: shrunk only if it is large, and trimmed to whole patches.
 */
static GraftCrop
fit_reference(GraftSize size, int multiple)
{
  double shrink = MIN(1, sqrt(MAX_REFERENCE_AREA / ((double) size.width * size.height)));
  GraftSize scaled = {(int) (size.width * shrink), (int) (size.height * shrink), 0};
  GraftSize kept = {scaled.width / multiple * multiple, scaled.height / multiple * multiple, 0};

  return (GraftCrop){
    scaled, kept,      (scaled.width - kept.width) / 2, (scaled.height - kept.height) / 2,
    FALSE,  .start = 0};
}

static GraftImage *
load_reference(const char *path, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  g_autoptr(GError) cause = NULL;

  if (content == NULL)
    return NULL;

  GraftImage *image = graft_image_decode(content, GRAFT_AS_COLOURS, 0, NULL, &cause);
  if (image == NULL)
    return graft_refuse_null(error, _("“%s” cannot be read: %s. Give --reference a still picture."),
                             path, cause->message);
  return image;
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

  g_autoptr(GraftImage) image = load_reference(path, error);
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

static GraftSize
size_like(GraftSize picture, const GraftOptions *options, const GraftModel *model)
{
  GraftSize size =
    graft_size_round_down(graft_bucket_for(picture, options->resolution), model->latents.multiple);
  return (GraftSize){size.width, size.height, 0};
}

gboolean
graft_canvas_refuse_openings(const GraftModel *model, GError **error)
{
  return graft_refuse(error, _("%s continues one picture. Give --reference once."), model->title);
}

/* Other programs scale a picture in 8 bits, and so can be given exactly this one. */
static void
round_to_levels(float *pixels, gsize count)
{
  for (gsize i = 0; i < count; i++)
    pixels[i] = CLAMP(roundf((pixels[i] + 1) * 127.5F), 0, 255) / 127.5F - 1;
}

/* The picture decides the clip's proportions, and is scaled to cover it. */
static gboolean
add_opening(GraftCanvas *canvas, const GraftOptions *options, const GraftModel *model,
            const GraftItem *example, GError **error)
{
  const char *path = options->references[0];
  g_autoptr(GraftImage) image = NULL;

  if (path == NULL && example == NULL) { /* a plan without pictures */
    canvas->opening = g_new0(float, 3 * graft_size_pixels(canvas->frame.size));
    return TRUE;
  }
  if (path != NULL && options->references[1] != NULL)
    return graft_canvas_refuse_openings(model, error);
  if (path != NULL && (image = load_reference(path, error)) == NULL)
    return FALSE;

  GraftSize size = size_like(image != NULL ? image->size : example->picture->size, options, model);
  canvas->frame.size = size;
  canvas->opening = g_new(float, 3 * graft_size_pixels(size));
  if (image != NULL) {
    graft_image_crop(image, graft_bucket_crop(image->size, size, NULL), canvas->opening);
    round_to_levels(canvas->opening, 3 * graft_size_pixels(size));
    return TRUE;
  }
  return graft_picture_load_crop(example->picture,
                                 graft_bucket_crop(example->picture->size, size, NULL),
                                 canvas->opening, error);
}

/* A clip has the proportions of the example, since few are square. */
static gboolean
arrange_clip(GraftCanvas *canvas, const GraftOptions *options, const GraftModel *model,
             const GraftItem *example, GError **error)
{
  if (graft_model_has_opening(model) && !add_opening(canvas, options, model, example, error))
    return FALSE;
  if (canvas->opening == NULL && example != NULL)
    canvas->frame.size = size_like(example->picture->size, options, model);
  canvas->frame.size.frames = graft_options_square(options).frames;
  return TRUE;
}

GraftCanvas *
graft_canvas_new(const GraftOptions *options, const GraftModel *model, const GraftItem *example,
                 GError **error)
{
  g_autoptr(GraftCanvas) canvas = g_new0(GraftCanvas, 1);
  GraftFrame *frame = &canvas->frame;

  for (char **path = options->references; *path != NULL && !graft_model_has_opening(model); path++)
    if (!add_reference(canvas, model, *path, NULL, error))
      return NULL;

  gboolean of_example = options->references[0] == NULL && example != NULL;
  for (int i = 0; of_example && i < example->picture->n_references; i++) {
    GraftSize size =
      graft_item_source_size(example, example->picture->references[i], graft_item_bucket(example));

    if (!add_reference(canvas, model, example->picture->references[i]->path, &size, error))
      return NULL;
  }

  frame->size = (GraftSize){options->resolution, options->resolution, 0};
  if (frame->n_references > 0)
    frame->size =
      size_like(of_example ? graft_item_bucket(example) : frame->references[0], options, model);
  if (graft_model_has_clips(model) && !arrange_clip(canvas, options, model, example, error))
    return NULL;
  return g_steal_pointer(&canvas);
}

void
graft_canvas_free(GraftCanvas *canvas)
{
  for (int i = 0; i < canvas->frame.n_references; i++)
    g_free(canvas->references[i]);
  g_free(canvas->opening);
  g_free(canvas);
}
