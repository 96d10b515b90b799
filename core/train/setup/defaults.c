#include "train/setup/defaults.h"

#include "base/host.h"
#include "options/preset.h"
#include "train/task.h"

#include <math.h>

/* The built-in presets are written for this many images. */
#define USUAL_IMAGES 20.0

static gboolean
load_built_in(GraftOptions *options, const char *name, GError **error)
{
  g_autofree char *folder = graft_host_data_path("presets");
  g_autofree char *path = g_strdup_printf("%s/%s.graft", folder, name);

  return graft_preset_load(options, path, error);
}

GraftOptions *
graft_default_options(const char *goal, const char *family, guint images, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();

  if ((!g_str_equal(family, GRAFT_PRACTICE_MODEL) && !load_built_in(options, goal, error)) ||
      !load_built_in(options, family, error))
    return NULL;

  /* More images want more steps, but fewer for each. */
  double factor = images > 0 ? CLAMP(sqrt(images / USUAL_IMAGES), 0.5, 5) : 1;
  options->steps = 100 * (int) MAX(round(options->steps * factor / 100), 1);
  return g_steal_pointer(&options);
}

const char **
graft_list_unused_options(const GraftModel *model)
{
  const struct {
    gboolean apply;
    const char *const *keys;
  } sets[] = {
    {model->takes_clip_skip, GRAFT_STRINGS("clip-skip")},
    {!model->scheduler->is_flow, GRAFT_STRINGS("prediction", "zero-snr", "min-snr")},
    {graft_model_can_train_text(model),
     GRAFT_STRINGS("train-text-encoder", "text-encoder-rate", "text-encoder-decay")},
    {model->scheduler->is_flow, GRAFT_STRINGS("timesteps", "logit-mean", "logit-std", "mode-scale",
                                              "dynamic-shift", "shift", "weighting")},
    {model->guidance.embedded, GRAFT_STRINGS("embedded-guidance")},
    {!model->guidance.ignored, GRAFT_STRINGS("guidance")},
    {!model->guidance.ignored && !model->guidance.embedded, GRAFT_STRINGS("negative-prompt")},
    {graft_model_is_video(model),
     GRAFT_STRINGS("frames", "frame-rate", "retime", "frame-buckets", "clip-window")},
    {FALSE, graft_task_of(model)->unused_options},
    {graft_family_has_second_encoder(model->family), GRAFT_STRINGS("text-encoder-2")},
    {model->image_encoder != NULL, GRAFT_STRINGS("image-encoder")},
    {graft_model_takes(model, GRAFT_SOURCE_REFERENCES), GRAFT_STRINGS("reference-images")},
    {graft_model_takes(model, GRAFT_SOURCE_REFERENCES | GRAFT_SOURCE_FIRST_FRAME),
     GRAFT_STRINGS("reference")},
  };
  GPtrArray *keys = g_ptr_array_new();

  for (gsize i = 0; i < G_N_ELEMENTS(sets); i++)
    for (const char *const *key = sets[i].keys; !sets[i].apply && *key != NULL; key++)
      g_ptr_array_add(keys, (gpointer) *key);
  g_ptr_array_add(keys, NULL);
  return (const char **) g_ptr_array_free(keys, FALSE);
}

void
graft_warn_of_unused_options(const GraftOptions *given, const GraftModel *model,
                             GPtrArray *warnings)
{
  g_autofree const char **keys = graft_list_unused_options(model);

  for (const char **key = keys; *key != NULL; key++) {
    /* A run's preset holds what auto became. */
    gboolean usual =
      (g_str_equal(*key, "guidance") && given->guidance == model->defaults.guidance) ||
      (g_str_equal(*key, "frame-rate") && given->frame_rate == model->video.rate);

    if (!usual && !graft_options_is_default(given, graft_option_find(*key, NULL)))
      graft_add_message(warnings, _("--%s has no effect on %s."), *key, model->title);
  }
  if (model->overflows_fp16 && given->precision == GRAFT_PRECISION_FP16)
    graft_add_message(warnings,
                      _("%s can overflow in fp16, which ends the run. Set --precision to auto."),
                      model->title);
  if (model->scheduler->is_flow && given->overrides.shift > 0 &&
      given->overrides.dynamic_shift == GRAFT_TOGGLE_ON)
    graft_add_message(warnings, _("--shift has no effect with --dynamic-shift on."));
}
