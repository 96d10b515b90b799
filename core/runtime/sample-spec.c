#include "runtime/sample-spec.h"

#include "base/file.h"

#include <math.h>

#define MAX_REFERENCE_AREA (1024 * 1024)

/* As in diffusers, it is shrunk only if it is large, and trimmed to whole patches. */
static GraftCrop
fit_reference(GraftSize size, int multiple)
{
  double shrink = MIN(1, sqrt(MAX_REFERENCE_AREA / ((double) size.width * size.height)));
  GraftSize scaled = {(int) (size.width * shrink), (int) (size.height * shrink), 0};
  GraftSize kept = {scaled.width / multiple * multiple, scaled.height / multiple * multiple, 0};

  return (GraftCrop){scaled, kept, (scaled.width - kept.width) / 2,
                     (scaled.height - kept.height) / 2, .start = 0};
}

static GraftImage *
load_reference(const char *path, GraftReading reading, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  g_autoptr(GError) cause = NULL;
  GraftImage *image =
    content != NULL ? graft_image_decode(content, reading, 0, NULL, &cause) : NULL;

  if (cause != NULL)
    (void) graft_refuse(error, _("“%s” cannot be read: %s. Give --reference a still image."), path,
                        cause->message);
  if (image == NULL)
    graft_error_set_option(error, "reference");
  return image;
}

static GraftSize
size_like(GraftSize image, const GraftOptions *options, const GraftModel *model)
{
  GraftSize size =
    graft_size_round_down(graft_bucket_for(image, options->resolution), model->latents.multiple);
  return (GraftSize){size.width, size.height, 0};
}

static gboolean
refuse_reference(const GraftModel *model, GError **error)
{
  for (const GraftVariant *variant = model->family->variants;
       variant != NULL && variant->name != NULL; variant++)
    if (variant->adds_reference)
      return graft_refuse_option(
        error, "reference",
        _("%s starts from an image only with --variant %s. Set that, or leave out --reference."),
        model->title, variant->name);
  return graft_refuse_option(
    error, "reference",
    _("%s takes no reference images. Leave out --reference, or choose a model that edits."),
    model->title);
}

/* With a @bucket, the reference is scaled to that, as in training. */
static gboolean
add_reference(GraftSampleSpec *spec, const GraftOptions *options, const GraftModel *model,
              const char *path, const GraftCrop *given, GError **error)
{
  GraftBatchShape *shape = &spec->shape;

  if (!graft_model_takes(model, GRAFT_SOURCE_REFERENCES))
    return refuse_reference(model, error);
  if (shape->n_references == GRAFT_MAX_REFERENCES)
    return graft_refuse_option(error, "reference",
                               _("--reference takes at most %d images. Remove some."),
                               GRAFT_MAX_REFERENCES);

  g_autoptr(GraftImage) image = load_reference(path, GRAFT_AS_COLOURS, error);
  if (image == NULL)
    return FALSE;

  GraftSize usual = size_like(image->size, options, model);
  GraftCrop crop = given != NULL              ? *given
                   : model->scales_references ? graft_bucket_crop(image->size, usual, NULL)
                                              : fit_reference(image->size, model->latents.multiple);
  if (crop.size.width == 0 || crop.size.height == 0)
    return graft_refuse_option(
      error, "reference",
      _("“%s” is too small or too narrow for a reference. Choose another image."), path);

  g_autoptr(GraftImage) opacity = NULL;
  if (model->latents.has_alpha && (opacity = load_reference(path, GRAFT_AS_OPACITY, error)) == NULL)
    return FALSE;

  float *pixels = g_new(float, graft_pixel_channels(model) * graft_size_pixels(crop.size));
  if (opacity != NULL)
    graft_image_crop_with_alpha(image, opacity, crop, pixels);
  else
    graft_image_crop(image, crop, pixels);
  spec->sources.references[shape->n_references] = pixels;
  shape->references[shape->n_references++] = crop.size;
  return TRUE;
}

gboolean
graft_sample_spec_refuse_first_frames(const GraftModel *model, GError **error)
{
  return graft_refuse_option(
    error, "reference", _("%s makes a video from one image. Give --reference once."), model->title);
}

/* The image decides the clip's proportions, and is scaled to cover it. */
static gboolean
add_first_frame(GraftSampleSpec *spec, const GraftOptions *options, const GraftModel *model,
                const GraftItem *example, GError **error)
{
  const char *path = options->references[0];
  g_autoptr(GraftImage) image = NULL;

  if (path == NULL && example == NULL) { /* a plan without images */
    spec->sources.first_frame = g_new0(float, 3 * graft_size_pixels(spec->shape.size));
    return TRUE;
  }
  if (path != NULL && options->references[1] != NULL)
    return graft_sample_spec_refuse_first_frames(model, error);
  if (path != NULL && (image = load_reference(path, GRAFT_AS_COLOURS, error)) == NULL)
    return FALSE;

  GraftSize size = size_like(
    image != NULL ? image->size : graft_image_file_cropped_size(example->image), options, model);
  float *pixels = g_new(float, 3 * graft_size_pixels(size));

  spec->shape.size = size;
  spec->sources.first_frame = pixels;
  if (image != NULL) {
    graft_image_crop(image, graft_bucket_crop(image->size, size, NULL), pixels);
    /* Other programs scale an image in 8 bits, and so can be given exactly this one. */
    for (gsize i = 0; i < 3 * graft_size_pixels(size); i++)
      pixels[i] = CLAMP(roundf((pixels[i] + 1) * 127.5F), 0, 255) / 127.5F - 1;
    return TRUE;
  }

  GraftCrop crop = graft_item_crop(example, example->image, size, FALSE, NULL);
  crop.start = example->image->curation.trim.first;
  return graft_image_file_load_crop(example->image, crop, 3, pixels, error);
}

/* A clip has the proportions of the example, since few are square. */
static gboolean
set_up_video(GraftSampleSpec *spec, const GraftOptions *options, const GraftModel *model,
             const GraftItem *example, GError **error)
{
  if (graft_model_takes(model, GRAFT_SOURCE_FIRST_FRAME) &&
      !add_first_frame(spec, options, model, example, error))
    return FALSE;
  if (spec->sources.first_frame == NULL && example != NULL)
    spec->shape.size = size_like(graft_image_file_cropped_size(example->image), options, model);
  spec->shape.size.frames = graft_options_square(options).frames;
  return TRUE;
}

GraftSampleSpec *
graft_sample_spec_new(const GraftOptions *options, const GraftModel *model,
                      const GraftItem *example, GError **error)
{
  g_autoptr(GraftSampleSpec) spec = g_new0(GraftSampleSpec, 1);
  GraftBatchShape *shape = &spec->shape;

  for (char **path = options->references;
       *path != NULL && !graft_model_takes(model, GRAFT_SOURCE_FIRST_FRAME); path++)
    if (!add_reference(spec, options, model, *path, NULL, error))
      return NULL;

  gboolean of_example = options->references[0] == NULL && example != NULL;
  for (int i = 0; of_example && i < example->image->n_references; i++) {
    const GraftImageFile *reference = example->image->references[i];
    GraftCrop crop = graft_item_crop(example, reference, graft_item_bucket(example), FALSE, NULL);

    if (!add_reference(spec, options, model, reference->path, &crop, error))
      return NULL;
  }

  shape->size = (GraftSize){options->resolution, options->resolution, 0};
  if (shape->n_references > 0)
    shape->size =
      size_like(of_example ? graft_item_bucket(example) : shape->references[0], options, model);
  if (graft_model_is_video(model) && !set_up_video(spec, options, model, example, error))
    return NULL;
  return g_steal_pointer(&spec);
}

void
graft_sample_spec_free(GraftSampleSpec *spec)
{
  for (int i = 0; i < spec->shape.n_references; i++)
    g_free((float *) spec->sources.references[i]);
  g_free((float *) spec->sources.first_frame);
  g_free(spec);
}
