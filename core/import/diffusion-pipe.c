/* diffusion-pipe's settings in TOML, and the dataset file that they name. */
#include "import/importer.h"

#include <math.h>

static const char *const inherited[] = {"resolutions",       "size_buckets",     "frame_buckets",
                                        "num_repeats",       "enable_ar_bucket", "shuffle_tags",
                                        "cache_shuffle_num", "caption_prefix",   NULL};

static const char usual_directory[] =
  "cache_shuffle_delimiter=,* shuffle_metadata=true skip_empty_caption=*";

static const char unneeded_in_directory[] = "min_ar max_ar num_ar_buckets ar_buckets";

static const char unneeded[] =
  "pipeline_stages partition_* *activation_checkpointing blocks_to_swap caching_batch_size compile "
  "map_num_proc steps_per_print logging_steps x_axis_examples eval_[bemg]* eval_image_* monitoring "
  "disable_block_swap_for_eval checkpoint_every_n_*";

static double
number_at(const json_t *list, gsize index)
{
  return json_number_value(json_array_get(list, index));
}

/* A size is a side, or a list of the width, the height and perhaps the frames. */
static void
take_sizes(GraftSection directory, GraftResolutions *sides, json_t *lengths)
{
  json_t *buckets = graft_take_list(directory, "size_buckets");
  json_t *resolutions = graft_take_list(directory, "resolutions"), *size;
  gsize index;

  if (json_array_size(buckets) > 0)
    json_array_clear(lengths);
  json_array_foreach (json_array_size(buckets) > 0 ? buckets : resolutions, index, size) {
    const char *text = graft_importer_text(directory.importer, size);
    g_autofree char *shape =
      json_is_array(size) ? g_strdup_printf("%.0fx%.0f", number_at(size, 0), number_at(size, 1))
                          : g_strdup(text);

    graft_add_resolutions(directory.importer, sides, shape);
    json_array_append(lengths, json_array_get(size, 2));
  }
}

static void
carry_directory(GraftSection directory)
{
  GraftImporter *importer = directory.importer;
  json_t *lengths = json_copy(graft_take_list(directory, "frame_buckets"));
  gboolean has_buckets = json_object_get(directory.object, "size_buckets") != NULL;
  GraftForeignFolder folder = {
    .images = graft_take_text(directory, "path", NULL),
    .masks = graft_take_text(directory, "mask_path", NULL),
    .references = graft_take_list(directory, "control_path"),
    .trigger = graft_take_prefix(directory, "caption_prefix"),
    .repeats = graft_take_number(directory, "num_repeats", 1),
    .weight = 1,
    .is_flat = TRUE,
  };
  gboolean shuffles = graft_take_flag(directory, "shuffle_tags", FALSE);

  take_sizes(directory, &folder.resolutions, graft_importer_keep(importer, lengths));
  graft_importer_add_folder(importer, &folder);
  if (importer->family->diffusion_pipe_edit != NULL && json_array_size(folder.references) > 0)
    graft_note_untrainable(importer, importer->family->diffusion_pipe_edit);
  graft_carry_frame_buckets(importer, lengths, "frame_buckets");
  shuffles |= graft_take_number(directory, "cache_shuffle_num", 0) > 0;
  graft_carry_shared(importer, "shuffle-tags", shuffles ? "on" : "off");
  if (!graft_take_flag(directory, "enable_ar_bucket", FALSE) && !has_buckets)
    graft_note_no_buckets(importer);
  graft_note_rest(directory, usual_directory, unneeded_in_directory);
}

static void
carry_dataset(GraftSection file)
{
  json_t *directories = graft_take_list(file, "directory");

  for (gsize i = 0; i < json_array_size(directories); i++) {
    GraftSection directory = graft_section_at(file, directories, i, "directory.");

    graft_inherit(directory.object, file.object, inherited);
    carry_directory(directory);
  }
  graft_carry_folders(file.importer);
  graft_carry(file.importer, "crop", "center");
  graft_discard(file, inherited);
  graft_note_rest(file, usual_directory, unneeded_in_directory);
}

static void
carry_model(GraftSection model)
{
  GraftImporter *importer = model.importer;
  GraftSection encoder =
    graft_section_at(model, graft_take_list(model, "text_encoders"), 0, "model.text_encoders.");
  const char *whole =
    graft_take_text(model, "ckpt_path", graft_take_text(model, "diffusers_path", NULL));
  const char *type = graft_take_text(model, "transformer_dtype",
                                     graft_take_text(model, "diffusion_model_dtype", "bfloat16"));

  if (whole != NULL)
    graft_detect_release(importer, graft_basename(whole));
  graft_carry_denoiser(importer, graft_take_text(model, "transformer_path", NULL), whole);
  graft_copy(encoder, "path", "text-encoder", NULL);
  graft_note_rest(encoder, "type=*", "");
  graft_copy(model, "checkpoint_path", "model", NULL);
  graft_copy(model, "diffusion_model", "model", NULL);
  graft_copy(model, "vae", "vae", NULL);
  graft_copy(model, "vae_path", "vae", NULL);
  graft_copy(model, "text_encoder_path", "text-encoder", NULL);
  graft_copy(model, "llm_path", "text-encoder", NULL);
  graft_copy(model, "merge_adapters", "training-adapter", NULL);
  graft_copy(model, "min_snr_gamma", "min-snr", NULL);
  graft_copy(model, "guidance", "embedded-guidance", "1");
  graft_carry_precision(importer, graft_take_text(model, "dtype", NULL));
  if (!graft_matches(type, "*float16 float32"))
    graft_carry_quantisation(importer, type);
  if (graft_take_flag(model, "v_pred", FALSE)) {
    graft_carry(importer, "prediction", "velocity");
    graft_carry_flag(importer, "zero-snr", TRUE);
  }
}

static void
carry_timesteps(GraftSection model)
{
  GraftImporter *importer = model.importer;
  double shift = graft_take_number(model, "shift", 0);

  if (g_strcmp0(graft_json_get_string(model.object, "timestep_sample_method"), "logit_normal") == 0)
    graft_take(model, "timestep_sample_method");
  graft_copy(model, "timestep_sample_method", "timesteps", "logit-normal");
  graft_copy(model, "sigmoid_scale", "logit-std", "1");
  if (graft_take_flag(model, "flux_shift", FALSE) && shift == 0)
    graft_carry_flux_shift(importer);
  else
    graft_carry_shift(importer, shift > 0 ? shift : 1);
  graft_carry_number(importer, "min-timestep", round(1000 * graft_take_number(model, "min_t", 0)));
  graft_carry_number(importer, "max-timestep", round(1000 * graft_take_number(model, "max_t", 1)));
}

static void
carry_network(GraftSection adapter)
{
  GraftImporter *importer = adapter.importer;

  if (adapter.object == NULL)
    graft_refuse_fine_tuning(importer);
  graft_copy(adapter, "type", "adapter", NULL);
  graft_copy(adapter, "rank", "rank", NULL);
  graft_copy(adapter, "dropout", "dropout", "0");
  graft_copy(adapter, "init_from_existing", "init-lora", NULL);
  if (importer->options->rank > 0)
    graft_carry_number(importer, "alpha", importer->options->rank);
  graft_carry_number(importer, "lokr-factor", graft_take_lokr_factor(adapter, "decompose_factor"));
  graft_carry(
    importer, "layers",
    graft_default_layers(importer, GRAFT_TRAINER_DIFFUSION_PIPE,
                         importer->family->is_flow ? "linear" : "attentions|time_emb_proj"));
  graft_note_rest(adapter, "", "dtype");
}

static void
carry_optimizer(GraftSection optimizer, GraftSection model)
{
  GraftImporter *importer = optimizer.importer;
  g_autofree char *name = g_ascii_strdown(graft_take_text(optimizer, "type", "adamw"), -1);
  gboolean is_optimi = g_str_equal(name, "adamw_optimi");
  double rate = graft_take_number(optimizer, "lr", NAN);

  if (is_optimi)
    graft_carry(importer, "beta2", "0.99");
  graft_carry_optimizer(optimizer,
                        is_optimi || g_str_equal(name, "offload") ? "adamw"
                        : g_str_equal(name, "adamw8bitkahan")     ? "adamw8bit"
                                                                  : name,
                        is_optimi ? 1e-6 : 1e-8);
  graft_copy_number(model, "unet_lr", "learning-rate", rate);
  if (importer->family->has_two_clips)
    graft_carry_text_encoder_lrs(importer, graft_take_number(model, "text_encoder_1_lr", rate),
                                 graft_take_number(model, "text_encoder_2_lr", rate));
  graft_carry_whole_text_encoder(importer);
}

/* A run ends with its epochs or at max_steps, whichever comes first. */
static void
carry_duration(GraftSection root)
{
  GraftImporter *importer = root.importer;
  double epochs = graft_take_number(root, "epochs", NAN);
  double steps = graft_take_number(root, "max_steps", INFINITY);
  double epoch_steps = isinf(steps) ? 0 : graft_importer_epoch_steps(importer);
  double examples = graft_take_number(root, "save_every_n_examples", NAN);
  const char *schedule = graft_take_text(root, "lr_scheduler", "constant");

  if (isinf(steps) || (epoch_steps > 0 && epochs * epoch_steps <= steps)) {
    graft_carry_number(importer, "epochs", epochs);
  } else {
    graft_carry_number(importer, "steps", steps);
    graft_note_changed(importer,
                       _("The run and its LR schedule end at max_steps, not with the epochs."));
  }
  graft_carry_schedule(importer,
                       g_str_equal(schedule, "constant") ? "constant_with_warmup" : schedule,
                       graft_take_number(root, "warmup_steps", 0));
  graft_carry_epoch_interval(importer, "checkpoint-every",
                             graft_take_number(root, "save_every_n_epochs", 0));
  graft_copy_number(
    root, "save_every_n_steps", "checkpoint-every",
    floor(examples / importer->options->batch_size / importer->options->accumulate));
}

void
graft_import_diffusion_pipe(GraftSection root)
{
  GraftImporter *importer = root.importer;

  importer->result->source = "diffusion-pipe";
  if (json_object_get(root.object, "directory") != NULL) {
    carry_dataset(root);
    return;
  }

  GraftSection model = graft_take_section(root, "model");

  graft_detect_family(importer, GRAFT_TRAINER_DIFFUSION_PIPE, graft_take_text(model, "type", ""));
  carry_model(model);
  graft_copy(root, "output_dir", "output", NULL);
  graft_copy(root, "micro_batch_size_per_gpu", "batch-size", "1");
  graft_copy(root, "gradient_accumulation_steps", "accumulate", "1");
  graft_copy(root, "gradient_clipping", "clip-norm", "1");
  carry_dataset((GraftSection){
    importer, graft_importer_read_tree(importer, graft_take_text(root, "dataset", NULL), FALSE),
    ""});
  if (importer->family->is_video)
    graft_carry(importer, "clip-window", "start");
  if (importer->family->is_flow)
    carry_timesteps(model);
  carry_network(graft_take_section(root, "adapter"));
  carry_optimizer(graft_take_section(root, "optimizer"), model);
  carry_duration(root);
  graft_note_rest(model, "", "cache_text_embeddings text_encoder_fp8 text_encoder_nf4");
  graft_carry_save_precision(root, "save_dtype");
  graft_note_rest(root, "video_clip_mode=single_beginning", unneeded);
}
