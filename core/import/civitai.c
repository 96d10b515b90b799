/* The settings that Civitai's trainer shows. Its server adds the rest, which is not published. */
#include "import/importer.h"

#include <math.h>

static void
carry_plain_settings(GraftSection root)
{
  graft_copy(root, "networkDim", "rank", NULL);
  graft_copy(root, "networkAlpha", "alpha", NULL);
  graft_copy(root, "unetLR", "learning-rate", NULL);
  graft_copy(root, "lr", "learning-rate", NULL);
  graft_copy(root, "lrSchedulerNumCycles", "cycles", NULL);
  graft_copy(root, "trainBatchSize", "batch-size", NULL);
  graft_copy(root, "batchSize", "batch-size", NULL);
  graft_copy(root, "numRepeats", "repeats", NULL);
  graft_copy(root, "flipAugmentation", "flip", NULL);
  graft_copy(root, "shuffleCaption", "shuffle-tags", NULL);
  graft_copy(root, "shuffleTokens", "shuffle-tags", NULL);
  graft_copy(root, "keepTokens", "keep-tags", NULL);
  graft_copy(root, "minSnrGamma", "min-snr", NULL);
  graft_copy(root, "noiseOffset", "noise-offset", NULL);
  graft_copy(root, "negativePrompt", "negative-prompt", NULL);
  graft_copy(root, "sampleCfgScale", "guidance", NULL);
}

static void
carry_model(GraftSection root, gboolean is_kohya)
{
  GraftImporter *importer = root.importer;
  const char *kind =
    graft_take_text(root, "ecosystem", graft_take_text(root, "baseModelType", NULL));
  const char *base = graft_take_text(root, "baseModel", kind);
  double skip = graft_take_number(root, "clipSkip", 1);

  if (base != NULL) {
    graft_detect_family(importer, GRAFT_TRAINER_CIVITAI,
                        kind != NULL && strchr(base, ':') != NULL ? kind : base);
    graft_note_dropped(importer, _("Choose the model that Civitai calls “%s”."), base);
  }
  graft_take(root, "modelVariant"); /* the user chooses the model anyway */
  if (skip > 1 && !importer->family->has_two_clips)
    graft_carry_number(importer, "clip-skip", skip);

  gboolean is_flow = importer->family->is_flow || (base == NULL && !is_kohya);
  graft_carry(
    importer, "layers",
    graft_default_layers(importer, GRAFT_TRAINER_CIVITAI, is_flow ? "linear" : "attentions"));
}

/* With ai-toolkit's steps, the epochs only say how many checkpoints there are. */
static void
carry_duration(GraftSection root, gboolean is_kohya)
{
  GraftImporter *importer = root.importer;
  double every = graft_take_number(root, "saveEvery", NAN);
  double target = graft_take_number(root, "targetSteps", NAN);
  double steps = graft_take_number(root, "steps", is_kohya || isnan(every) ? NAN : target);
  double epochs = graft_take_number(root, "epochs", graft_take_number(root, "maxTrainEpochs", NAN));

  graft_carry_number(importer, isnan(steps) ? "epochs" : "steps", isnan(steps) ? epochs : steps);
  graft_carry_number(importer, "checkpoint-every", isnan(every) ? ceil(steps / epochs) : every);
  graft_carry_schedule(importer, graft_take_text(root, "lrScheduler", "constant"), 0);
}

void
graft_import_civitai(GraftSection root)
{
  GraftImporter *importer = root.importer;

  json_object_update(root.object, graft_take_section(root, "params").object);
  graft_rename(root, "textEncoderLr", "textEncoderLR");

  const char *engine = graft_take_text(root, "engine", "kohya");
  gboolean is_kohya = !g_str_equal(engine, "ai-toolkit");
  double text_rate = graft_take_number(root, "textEncoderLR", 0);
  const char *size = graft_take_text(root, "resolution", NULL);
  json_t *prompts = graft_take_list(root, "samplePrompts");

  importer->result->source = "Civitai";
  if (!graft_matches(engine, "kohya musubi ai-toolkit"))
    graft_importer_refuse(importer,
                          _("Civitai’s engine “%s” chooses its own settings. Start from one of "
                            "Graft’s presets instead."),
                          graft_importer_excerpt(importer, engine));
  carry_model(root, g_str_equal(engine, "kohya"));
  carry_plain_settings(root);
  graft_carry_resolution(importer, size);
  graft_carry_optimizer(graft_take_keywords(root, "optimizerArgs"),
                        graft_take_text(root, "optimizerType", "AdamW"), is_kohya ? 1e-8 : 1e-6);
  if (graft_take_flag(root, "trainTextEncoder", TRUE) && text_rate > 0 &&
      !importer->family->is_flow) {
    graft_carry_flag(importer, "train-text-encoder", TRUE);
    graft_carry_number(importer, "text-encoder-rate", text_rate);
    graft_carry_whole_text_encoder(importer);
  }
  carry_duration(root, is_kohya);
  if (!graft_take_flag(root, "enableBucket", TRUE))
    graft_note_no_buckets(importer);
  for (gsize i = 0; i < json_array_size(prompts); i++)
    graft_importer_add_prompt(importer, graft_text_at(prompts, i), 0, 0);
  graft_convert_guidance(importer, TRUE);
  graft_note_changed(importer,
                     _("What Civitai does not show, such as its warm-up and weight decay, "
                       "may differ from Graft’s."));
  graft_note_rest(root, "loraType=lora sampleStrength=1", "type mediaType highPriority staging");
}
