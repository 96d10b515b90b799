#include "train/class-images.h"

#include "base/file.h"
#include "runs/run-folder.h"

static gboolean
has_work(const GraftSetup *setup)
{
  return setup->data.regularisation != NULL && setup->data.regularisation->generated->len > 0;
}

static GraftSampleSpec
spec_for(const GraftSetup *setup)
{
  return (GraftSampleSpec){
    .shape.size = graft_size_round_down(
      ((const GraftImageFile *) setup->data.regularisation->generated->pdata[0])->size,
      setup->model->latents.multiple)};
}

/* It owns nothing. */
static GraftOptions
sampling_options(const GraftSetup *setup)
{
  return (GraftOptions){.sample_steps = setup->model->defaults.sample_steps,
                        .guidance = setup->model->defaults.guidance,
                        .seed = graft_random(setup->options->seed, GRAFT_RANDOM_CLASS, 1, 0).key};
}

gboolean
graft_class_images_plan(GraftSetup *setup, GError **error)
{
  if (!has_work(setup))
    return TRUE;
  if (graft_model_takes(setup->model, GRAFT_SOURCE_FIRST_FRAME))
    return graft_refuse_option(error, "class-images",
                               _("%s cannot generate regularisation images from a prompt alone. "
                                 "Give enough of them in --class-images."),
                               setup->model->title);

  GraftOptions options = sampling_options(setup);
  GraftSampleSpec spec = spec_for(setup);

  setup->untrained = graft_pipeline_new_view(setup->pipeline, setup->model, (GraftFrozenLoras){0});
  setup->untrained->lora = NULL;
  return graft_sampler_plan(&(GraftSampler){setup->untrained, &options, .spec = &spec}, error);
}

/* The name covers what an image is generated from, so a resumed run never takes a stale one. */
static char *
name_image(const GraftSetup *setup, const char *folder, guint index)
{
  GraftDigest recipe = graft_digest_add_text((GraftDigest){0}, setup->options->class_prompt);
  GraftSize size = spec_for(setup).shape.size;

  recipe = graft_digest_add(recipe, &size, graft_size_bytes(size));
  recipe = graft_digest_add(recipe, &setup->options->seed, sizeof setup->options->seed);
  return g_strdup_printf("%s/%.8s-%05u.png", folder, graft_digest_hex(recipe).text, index + 1);
}

guint
graft_class_images_count_missing(const GraftSetup *setup)
{
  guint count = has_work(setup) ? setup->data.regularisation->generated->len : 0, missing = count;
  g_autofree char *folder =
    setup->options->output != NULL
      ? g_build_filename(setup->options->output, GRAFT_RUN_CLASS_IMAGES, NULL)
      : NULL;

  for (guint i = 0; folder != NULL && i < count; i++) {
    g_autofree char *path = name_image(setup, folder, i);
    missing -= g_file_test(path, G_FILE_TEST_EXISTS) ? 1 : 0;
  }
  return missing;
}

/* FALSE if its file is missing or damaged. */
static gboolean
read_back(GraftImageFile *file, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(file->path, GRAFT_MAX_IMAGE_BYTES, error);
  g_autoptr(GraftImage) image =
    content != NULL ? graft_image_decode(content, GRAFT_AS_COLOURS, 1, &file->size, error) : NULL;

  if (image != NULL)
    file->digest = graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
  return image != NULL;
}

gboolean
graft_class_images_generate(GraftSetup *setup, const GraftProgress *progress, GError **error)
{
  if (!has_work(setup))
    return TRUE;

  const GPtrArray *images = setup->data.regularisation->generated;
  const char *prompts[] = {setup->options->class_prompt, NULL};
  g_autofree char *folder = g_build_filename(setup->options->output, GRAFT_RUN_CLASS_IMAGES, NULL);
  GraftOptions options = sampling_options(setup);
  GraftSampleSpec spec = spec_for(setup);
  g_auto(GraftSampler) sampler = {setup->untrained, &options, .spec = &spec};
  GraftProgress quiet = {.cancellable = graft_progress_cancellable(progress)};

  if (!graft_folder_make(folder, error))
    return FALSE;
  for (guint i = 0; i < images->len; i++) {
    GraftImageFile *file = images->pdata[i];
    GraftSampleRequest request = {prompts[0], (int) i, .progress = &quiet};

    g_free(file->path);
    file->path = name_image(setup, folder, i);
    if (read_back(file, NULL))
      continue;
    if (!graft_progress_report(progress, GRAFT_PHASE_GENERATING_CLASS, i, images->len, NULL,
                               error) ||
        !graft_sampler_encode_prompts(&sampler, prompts, quiet.cancellable, error))
      return FALSE;

    g_autoptr(GraftImage) image = graft_sampler_generate(&sampler, &request, error);
    if (image == NULL || !graft_image_save_png(image, file->path, error) || !read_back(file, error))
      return FALSE;
  }
  return TRUE;
}
