/* Settings that several trainers have taken from PyTorch and diffusers under the same names. */
#include "import/importer.h"

#include <math.h>

#define MAX_PROMPTS 64

/* Arguments at their defaults, and those that only choose an implementation. */
static const char usual_arguments[] =
  "eps=*1e-30* d0=1e-06 growth_rate=* slice_p=1 eps2=0.001 clip_threshold=1 decay_rate=-0.8 "
  "optim_bits=* "
  "min_8bit_size=* percentile_clipping=100 block_wise=* fused=* foreach=* is_paged=* "
  "stochastic_rounding=* fused_back_pass=* __version=*";

static void
carry_betas(GraftSection arguments, double epsilon)
{
  const char *betas = graft_take_text(arguments, "betas", "");
  g_auto(GStrv) words = g_strsplit_set(betas + strspn(betas, "([ "), ",)]", 3);

  if (g_strv_length(words) >= 2) {
    graft_carry(arguments.importer, "beta1", words[0]);
    graft_carry(arguments.importer, "beta2", words[1]);
  } else if (*betas != '\0') {
    graft_note_unsupported(arguments, "betas", betas);
  }
  graft_copy(arguments, "beta1", "beta1", NULL);
  graft_copy(arguments, "beta2", "beta2", NULL);
  graft_copy_number(arguments, "eps", "epsilon", epsilon);
}

static void
carry_prodigy(GraftSection arguments)
{
  graft_copy(arguments, "d_coef", "prodigy-coefficient", "1");
  graft_copy(arguments, "decouple", "prodigy-decouple", "on");
  graft_copy(arguments, "use_bias_correction", "prodigy-bias-correction", "off");
  graft_copy(arguments, "safeguard_warmup", "prodigy-safeguard", "off");
  graft_copy_number(arguments, "beta3", "prodigy-beta3", NAN);
}

void
graft_carry_optimizer(GraftSection arguments, const char *name, double epsilon)
{
  GraftImporter *importer = arguments.importer;
  const char *dot = strrchr(name, '.'); /* as in torch.optim.AdamW */
  g_autoptr(GString) plain = g_string_ascii_down(g_string_new(dot != NULL ? dot + 1 : name));

  g_string_replace(plain, "_", "", 2);

  const char *ours = graft_matches(plain->str, "*prodigy* dadapt*") ? "prodigy"
                     : g_str_equal(plain->str, "adafactor")         ? "adafactor"
                     : graft_matches(plain->str, "*8bit *8")        ? "adamw-8bit"
                                                                    : "adamw";
  gboolean is_adamw = graft_matches(plain->str, "adamw adamw8 adamw8bit pagedadamw*");
  double decay = graft_take_number(arguments, "weight_decay", is_adamw ? 0.01 : 0);

  if (!is_adamw && !graft_matches(plain->str, "prodigy adafactor") &&
      !(decay == 0 && graft_matches(plain->str, "adam adam8 adam8bit")))
    graft_note_changed(importer,
                       _("Graft does not have the optimizer “%s”, and uses “%s” instead. Check "
                         "that the learning rate suits it."),
                       name, ours);
  graft_carry(importer, "optimizer", ours);
  graft_carry_number(importer, "weight-decay", decay);
  if (g_str_equal(ours, "prodigy"))
    carry_prodigy(arguments);
  if (graft_matches(plain->str, "*adam* *prodigy*"))
    carry_betas(arguments, epsilon);
  graft_note_rest(arguments, usual_arguments, "");
}

void
graft_carry_schedule(GraftImporter *importer, const char *name, double warmup)
{
  if (g_str_equal(name, "constant")) {
    if (warmup > 0)
      graft_note_changed(
        importer,
        _("There is no warm-up, because the other trainer’s constant LR scheduler ignores it."));
    return;
  }
  if (warmup > 0 && warmup < 1)
    graft_carry_warmup_ratio(importer, warmup);
  else
    graft_carry_steps(importer, "warmup", warmup);

  if (graft_matches(name, "linear cosine polynomial")) {
    graft_carry(importer, "schedule", name);
  } else if (g_str_equal(name, "cosine_with_restarts")) {
    graft_carry(importer, "schedule", "cosine-restarts");
  } else if (!g_str_equal(name, "constant_with_warmup")) {
    const char *ours = graft_matches(name, "*[Cc]osine* rex") ? "cosine" : "constant";

    graft_carry(importer, "schedule", ours);
    graft_note_replaced(importer, name, ours);
  }
}

void
graft_carry_steps(GraftImporter *importer, const char *key, double steps)
{
  graft_carry_number(importer, key, ceil(steps * importer->step_scale - 1e-9));
}

void
graft_adjust_for_class_images(GraftImporter *importer, gboolean mixes)
{
  const GraftOptions *options = importer->options;

  if (options->class_images == NULL)
    return;
  if (mixes && options->batch_size % 2 == 0) {
    graft_carry_number(importer, "batch-size", options->batch_size / 2.0);
    graft_note_changed(
      importer,
      _("The batch size is halved, because each step adds as many regularisation images."));
  } else {
    importer->step_scale /= 2;
    graft_note_changed(
      importer,
      _("There are half as many steps, because each also has a batch of regularisation images."));
  }
}

void
graft_carry_processes(GraftSection section)
{
  GraftImporter *importer = section.importer;
  double count = graft_take_number(section, "num_processes", 1);

  if (count <= 1)
    return;
  graft_carry_number(importer, "accumulate", importer->options->accumulate * count);
  graft_note_changed(importer, _("Gradient accumulation on one GPU replaces the %g GPUs."), count);
}

void
graft_carry_text_encoder_lrs(GraftImporter *importer, double first, double second)
{
  graft_carry_flag(importer, "train-text-encoder", first > 0 || second > 0);
  if (!importer->options->train_text_encoder)
    return;
  graft_carry_number(importer, "text-encoder-rate", first > 0 ? first : second);
  if (first != second)
    graft_note_changed(importer, _("Both text encoders are trained, at the same learning rate."));
}

double
graft_take_lokr_factor(GraftSection section, const char *key)
{
  double factor = graft_take_number(section, key, -1);
  return factor > 0 ? factor : NAN;
}

void
graft_carry_full_rank(GraftImporter *importer, const char *key)
{
  graft_carry_number(importer, "rank", GRAFT_FULL_RANK);
  graft_carry_number(importer, "alpha", GRAFT_FULL_RANK);
  graft_note_replaced(importer, key, "rank=" G_STRINGIFY(GRAFT_FULL_RANK));
}

void
graft_carry_warmup_ratio(GraftImporter *importer, double ratio)
{
  const GraftOptions *options = importer->options;
  double steps =
    options->epochs > 0 ? options->epochs * graft_importer_epoch_steps(importer) : options->steps;

  graft_carry_number(importer, "warmup", round(ratio * steps));
  if (steps > 0)
    graft_note_changed(importer, _("The warm-up of %.3g%% becomes %d steps."), 100 * ratio,
                       options->warmup);
  else
    graft_note_dropped(importer,
                       _("The warm-up of %.3g%% cannot be counted in steps without the images. "
                         "Set “warmup”."),
                       100 * ratio);
}

void
graft_carry_epoch_interval(GraftImporter *importer, const char *key, double epochs)
{
  const GraftOption *option = graft_option_in_epochs(graft_option_find(key, NULL));

  if (epochs > 0)
    graft_carry_number(importer, option->key, MIN(epochs, option->range.most));
}

static void
carry_type(GraftImporter *importer, const char *key, const char *type)
{
  g_autofree char *plain = g_ascii_strdown(type != NULL ? type : "", -1);

  if (graft_matches(plain, "bf16 bfloat*16"))
    graft_carry(importer, key, "bf16");
  else if (graft_matches(plain, "fp16 float*16 half"))
    graft_carry(importer, key, "fp16");
  else if (graft_matches(plain, "no fp32 float float*32 tfloat_32"))
    graft_carry(importer, key, "fp32");
  else if (type != NULL)
    graft_note_replaced(importer, type, graft_importer_printf(importer, "%s=auto", key));
}

void
graft_carry_precision(GraftImporter *importer, const char *type)
{
  carry_type(importer, "precision", type);
}

void
graft_carry_save_precision(GraftSection section, const char *key)
{
  const char *type = graft_take_text(section, key, "None");

  if (g_ascii_strcasecmp(type, "None") != 0)
    carry_type(section.importer, "save-precision", type);
}

void
graft_carry_pattern(GraftImporter *importer, const char *pattern)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, 0, 0, NULL);

  if (regex != NULL)
    graft_carry(importer, "layers", pattern);
  else
    graft_importer_refuse(importer,
                          _("The layer filter “%s” is not a regular expression. Correct it, and "
                            "import the settings again."),
                          graft_importer_excerpt(importer, pattern));
}

void
graft_carry_whole_text_encoder(GraftImporter *importer)
{
  const GraftOptions *options = importer->options;
  g_autofree char *pattern = g_strconcat(options->layers, "|text_encoder", NULL);

  if (options->train_text_encoder &&
      !graft_matches(options->layers, "auto attention attention-mlp linear all"))
    graft_carry(importer, "layers", pattern);
}

const char *
graft_importer_any_of(GraftImporter *importer, const json_t *texts)
{
  g_auto(GStrv) words = g_strsplit(graft_importer_text(importer, texts), ",", -1);
  GString *pattern = g_string_new(NULL);

  for (char **word = words; *word != NULL; word++) {
    g_autofree char *escaped = g_regex_escape_string(g_strstrip(*word), -1);

    if (*escaped != '\0')
      g_string_append_printf(pattern, "%s%s", pattern->len > 0 ? "|" : "", escaped);
  }
  return graft_importer_keep_text(importer, g_string_free(pattern, FALSE));
}

void
graft_carry_weighting_scheme(GraftSection section)
{
  g_autofree char *scheme =
    g_strdelimit(g_strdup(graft_take_text(section, "weighting_scheme", "none")), "_", '-');
  gboolean is_distribution = graft_matches(scheme, "logit-normal mode");

  graft_carry(section.importer, "timesteps", is_distribution ? scheme : "uniform");
  if (!is_distribution && !g_str_equal(scheme, "uniform"))
    graft_carry(section.importer, "weighting", scheme);
  graft_copy(section, "logit_mean", "logit-mean", "0");
  graft_copy(section, "logit_std", "logit-std", "1");
  graft_copy(section, "mode_scale", "mode-scale", "1.29");
}

void
graft_carry_shift(GraftImporter *importer, double shift)
{
  graft_carry_flag(importer, "dynamic-shift", FALSE);
  graft_carry_number(importer, "shift", shift);
}

/* A family's own shift may grow with the size at another rate than that of FLUX. */
void
graft_carry_flux_shift(GraftImporter *importer)
{
  graft_carry_flag(importer, "dynamic-shift", TRUE);
  if (importer->family->dynamic_shift != NULL)
    graft_note_replaced(importer, "flux_shift", importer->family->dynamic_shift);
}

void
graft_importer_add_prompt(GraftImporter *importer, const char *prompt, double width, double height)
{
  if (prompt == NULL || *prompt == '\0')
    return;
  if (importer->prompts->len == MAX_PROMPTS) {
    graft_note_dropped(importer, _("Only the first %d prompts are kept."), MAX_PROMPTS);
    return;
  }
  if (importer->prompts->len == 0) {
    importer->sample_width = width;
    importer->sample_height = height;
  } else if (width != importer->sample_width || height != importer->sample_height) {
    importer->sample_width = -1; /* which is no run's size */
  }
  g_ptr_array_add(importer->prompts, g_strdelimit(g_strdup(prompt), "\r\n", ' '));
}

void
graft_note_no_buckets(GraftImporter *importer)
{
  graft_note_changed(
    importer, _("Graft uses aspect ratio buckets instead of cropping every image to one shape."));
}

void
graft_refuse_fine_tuning(GraftImporter *importer)
{
  graft_importer_refuse(importer,
                        _("The settings train a whole model or an embedding, and would not suit a "
                          "LoRA. Import those of a LoRA, or start from one of Graft’s presets."));
}

void
graft_refuse_frozen_denoiser(GraftImporter *importer)
{
  graft_importer_refuse(importer,
                        _("The settings train only the text encoder, and Graft always trains the "
                          "denoiser too. Give it a learning rate, and import the settings again."));
}

void
graft_refuse_training(GraftImporter *importer, const char *type)
{
  if (type != NULL)
    graft_importer_refuse(
      importer, _("Graft has no training of the type “%s”. Import the settings of a plain LoRA."),
      graft_importer_excerpt(importer, type));
}
