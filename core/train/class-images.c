#include "train/class-images.h"

#include "base/file.h"
#include "runs/run-folder.h"
#include "runtime/sampler.h"

static gboolean
has_work(const GraftSetup *setup)
{
  return setup->pictures.prior != NULL && setup->pictures.prior->drawn->len > 0;
}

static GraftCanvas
canvas_for(const GraftSetup *setup)
{
  return (GraftCanvas){.frame.size = graft_size_round_down(
                         ((const GraftPicture *) setup->pictures.prior->drawn->pdata[0])->size,
                         setup->model->latents.multiple)};
}

/* It owns nothing. */
static GraftOptions
drawing_options(const GraftSetup *setup)
{
  return (GraftOptions){.sample_steps = setup->model->defaults.sample_steps,
                        .guidance = setup->model->defaults.guidance,
                        .seed = graft_random(setup->options->seed, GRAFT_DRAW_CLASS, 1, 0).key};
}

gboolean
graft_prior_plan(GraftSetup *setup, GError **error)
{
  if (!has_work(setup))
    return TRUE;
  if (graft_model_has_opening(setup->model))
    return graft_refuse(error,
                        _("%s cannot draw class pictures from a prompt alone. Give enough of them "
                          "in --class-images."),
                        setup->model->title);

  GraftOptions options = drawing_options(setup);
  GraftCanvas canvas = canvas_for(setup);

  setup->untrained = graft_pipeline_new_view(setup->pipeline, setup->model, (GraftFrozenLoras){0});
  setup->untrained->lora = NULL;
  return graft_sampler_plan(setup->untrained, &options, &canvas, error);
}

/* The name covers what a picture is drawn from, so a resumed run never takes a stale one. */
static char *
name_picture(const GraftSetup *setup, const char *folder, guint index)
{
  GraftDigest recipe = graft_digest_add_text((GraftDigest){0}, setup->options->class_prompt);
  GraftSize size = canvas_for(setup).frame.size;

  recipe = graft_digest_add(recipe, &size, graft_size_bytes(size));
  recipe = graft_digest_add(recipe, &setup->options->seed, sizeof setup->options->seed);
  return g_strdup_printf("%s/%.8s-%05u.png", folder, graft_digest_hex(recipe).text, index + 1);
}

guint
graft_prior_count_missing(const GraftSetup *setup)
{
  guint count = has_work(setup) ? setup->pictures.prior->drawn->len : 0, missing = count;
  g_autofree char *folder =
    setup->options->output != NULL ? graft_run_class_path(setup->options) : NULL;

  for (guint i = 0; folder != NULL && i < count; i++) {
    g_autofree char *path = name_picture(setup, folder, i);
    missing -= g_file_test(path, G_FILE_TEST_EXISTS) ? 1 : 0;
  }
  return missing;
}

/* FALSE if its file is missing or damaged. */
static gboolean
adopt(GraftPicture *picture, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(picture->path, GRAFT_MAX_IMAGE_BYTES, error);
  g_autoptr(GraftImage) image =
    content != NULL ? graft_image_decode(content, GRAFT_AS_COLOURS, 1, &picture->size, error)
                    : NULL;

  if (image != NULL)
    picture->digest = graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
  return image != NULL;
}

gboolean
graft_prior_draw(GraftSetup *setup, const GraftProgress *progress, GError **error)
{
  if (!has_work(setup))
    return TRUE;

  const GPtrArray *pictures = setup->pictures.prior->drawn;
  const char *prompts[] = {setup->options->class_prompt, NULL};
  g_autofree char *folder = graft_run_class_path(setup->options);
  g_auto(GraftEasel) easel = {0};
  GraftOptions options = drawing_options(setup);
  GraftCanvas canvas = canvas_for(setup);
  GraftProgress quiet = {.cancellable = graft_progress_cancellable(progress)};

  if (!graft_folder_make(folder, error))
    return FALSE;
  for (guint i = 0; i < pictures->len; i++) {
    GraftPicture *picture = pictures->pdata[i];
    GraftDrawing drawing = {&easel, &options, &canvas, prompts[0], (int) i, .progress = &quiet};

    g_free(picture->path);
    picture->path = name_picture(setup, folder, i);
    if (adopt(picture, NULL))
      continue;
    if (!graft_progress_report(progress, GRAFT_PHASE_DRAWING_CLASS, i, pictures->len, NULL,
                               error) ||
        !graft_sampler_read(setup->untrained, &easel, &options, prompts, quiet.cancellable, error))
      return FALSE;

    g_autoptr(GraftImage) image = graft_sampler_draw(setup->untrained, &drawing, error);
    if (image == NULL || !graft_image_save_png(image, picture->path, error) ||
        !adopt(picture, error))
      return FALSE;
  }
  return TRUE;
}
