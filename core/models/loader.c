/* Gathers a model from wherever its parts are: diffusers folders, the hub, and single files. */
#include "base/file.h"
#include "base/host.h"
#include "models/model.h"
#include "models/native-checkpoint.h"

typedef struct {
  GraftModelSource source;
  const GraftProgress *progress;

  GraftSafetensors *file; /* the model, if it is a single file; and then what it implies */
  GraftPipelineConfig pipeline;

  /* A part that is in no file, and has no repository of its own, is in the main one. For a model in
   * a single file, that is the published model's on the hub. */
  GraftRepository *main, *own[GRAFT_N_PARTS], *tokenizers;
  const char *folders[GRAFT_N_PARTS];
} Loader;

static void
loader_clear(Loader *loader)
{
  g_clear_pointer(&loader->file, graft_safetensors_free);
  graft_pipeline_config_clear(&loader->pipeline);
  g_clear_pointer(&loader->main, graft_repository_free);
  g_clear_pointer(&loader->tokenizers, graft_repository_free);
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    g_clear_pointer(&loader->own[part], graft_repository_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Loader, loader_clear)

static gboolean
is_file(const char *source)
{
  return source != NULL && !g_str_equal(source, GRAFT_PRACTICE_MODEL) &&
         g_file_test(source, G_FILE_TEST_IS_REGULAR);
}

static GraftRepository *
open_repository(const Loader *loader, const char *source, GError **error)
{
  g_autofree char *place =
    g_str_equal(source, GRAFT_PRACTICE_MODEL) ? graft_host_data_path(source) : g_strdup(source);

  return graft_repository_open(place, loader->progress, error);
}

static GraftRepository *
place_of(const Loader *loader, int part)
{
  return loader->own[part] != NULL ? loader->own[part] : loader->main;
}

static GraftModel *
new_model(const Loader *loader, const GraftFamily *family, GraftConfig *index)
{
  GraftModel *model = g_malloc0(family->model_size);

  model->family = family;
  model->index = index;
  model->overrides = loader->source.overrides;
  model->layers = g_ptr_array_new_with_free_func((GDestroyNotify) graft_layer_free);
  model->tensors = g_ptr_array_new_with_free_func((GDestroyNotify) graft_layer_free);
  return model;
}

static const GraftFamily *
detect_family(const GraftConfig *index, GError **error)
{
  const char *pipeline = graft_json_get_string(index->root, "_class_name");

  for (const GraftFamily *const *family = graft_families; pipeline != NULL && *family != NULL;
       family++)
    if (g_strv_contains((*family)->pipeline_classes, pipeline))
      return *family;
  return graft_refuse_null(error,
                           _("“%s” describes a %s, which Graft cannot train. Choose one of the "
                             "families that the manual lists."),
                           index->path, pipeline != NULL ? pipeline : "?");
}

static const GraftVariant *
list_variants(const GraftFamily *family, const json_t *index)
{
  return family->list_variants != NULL ? family->list_variants(index) : NULL;
}

/* The one that was asked for, or for a single file the likeliest. A folder's configs tell. */
static gboolean
choose_variant(const Loader *loader, GraftModel *model, GError **error)
{
  const GraftModelSource *source = &loader->source;
  const GraftVariant *variants = list_variants(model->family, model->index->root);
  GraftToggle distilled = source->overrides.distilled;

  if (source->variant != NULL && !g_str_equal(source->variant, "auto")) {
    model->variant = graft_variant_find(variants, source->variant, source->model, error);
    if (model->variant == NULL)
      return FALSE;
    if (graft_toggle_or(distilled, model->variant->is_distilled) != model->variant->is_distilled)
      return graft_refuse(error, _("--distilled contradicts --variant %s. Set it to auto."),
                          model->variant->name);
  } else if (variants != NULL && loader->file != NULL) {
    model->variant = graft_variant_guess(variants, loader->file, &model->variant_reason);
  } else {
    return TRUE;
  }

  g_autofree char *others = graft_variant_list_supported(variants);
  if (model->variant->is_unsupported && model->variant_reason != NULL)
    return graft_refuse(error,
                        _("Graft cannot train “%s”. %s If that is wrong, set --variant (%s)."),
                        source->model, model->variant_reason, others);
  if (model->variant->is_unsupported)
    return graft_refuse(error, _("Graft cannot train %s. Choose another model."),
                        model->variant->title);
  graft_variant_apply(model->variant, model->index->root, model->scheduler->root);
  return TRUE;
}

/* For a repository without an index. If it is no native checkpoint either, @cause is what went
 * wrong. */
static GraftModel *
start_from_native_checkpoint(Loader *loader, GraftLoadDepth depth, const GError *cause,
                             GError **error)
{
  const GraftModelSource *source = &loader->source;
  g_autoptr(GraftConfig) config = !graft_error_is_cancelled(cause)
                                    ? graft_repository_config(loader->main, "", "config.json", NULL)
                                    : NULL;
  const GraftFamily *family = config != NULL ? graft_native_checkpoint_recognise(config) : NULL;

  if (family == NULL) {
    g_propagate_error(error, g_error_copy(cause));
    return NULL;
  }
  if (source->text_encoder != NULL || source->vae != NULL || source->image_encoder != NULL)
    return graft_refuse_null(error,
                             _("“%s” holds all of its parts. Leave out --text-encoder, --vae and "
                               "--image-encoder."),
                             source->model);

  g_autoptr(GraftModel) model = new_model(loader, family, g_steal_pointer(&config));
  if (!choose_variant(loader, model, error))
    return NULL;
  if (!graft_path_exists(source->model, "tokenizer"))
    loader->pipeline.tokenizers = family->native_checkpoint->tokenizers;
  return graft_native_checkpoint_open(model, loader->main,
                                      source->lender != NULL ? GRAFT_NETWORK_DENOISER : 0,
                                      depth == GRAFT_LOAD_ALL, error)
           ? g_steal_pointer(&model)
           : NULL;
}

static GraftModel *
start_from_repository(Loader *loader, GraftLoadDepth depth, GError **error)
{
  g_autoptr(GError) cause = NULL;

  loader->main = open_repository(loader, loader->source.model, error);
  if (loader->main == NULL)
    return NULL;

  g_autoptr(GraftConfig) index =
    graft_repository_config(loader->main, "", "model_index.json", &cause);
  if (index == NULL)
    return start_from_native_checkpoint(loader, depth, cause, error);

  const GraftFamily *family = detect_family(index, error);
  if (family == NULL)
    return NULL;

  g_autoptr(GraftModel) model = new_model(loader, family, g_steal_pointer(&index));
  model->scheduler =
    graft_repository_config(loader->main, "scheduler", "scheduler_config.json", error);
  return model->scheduler != NULL && choose_variant(loader, model, error) ? g_steal_pointer(&model)
                                                                          : NULL;
}

static GraftModel *
start_from_file(Loader *loader, GError **error)
{
  const char *path = loader->source.model;
  GraftPipelineConfig *pipeline = &loader->pipeline;
  GraftPart denoiser = {0};

  loader->file = graft_single_file_open(path, GRAFT_NETWORK_DENOISER, error);

  const GraftFamily *family =
    loader->file != NULL ? graft_single_file_recognise(loader->file, pipeline, &denoiser, error)
                         : NULL;
  if (family == NULL) {
    graft_part_clear(&denoiser);
    return NULL;
  }

  g_autoptr(GraftModel) model =
    new_model(loader, family, graft_config_new(path, json_incref(pipeline->index)));
  model->scheduler = graft_config_new(path, json_incref(pipeline->scheduler));
  model->parts[GRAFT_NETWORK_DENOISER] = denoiser;
  if (!choose_variant(loader, model, error))
    return NULL;
  if (model->variant == NULL || model->variant_reason != NULL)
    graft_single_file_add_stated(model->scheduler->root, loader->file, "scheduler");
  if (model->variant != NULL && model->variant->repository != NULL)
    pipeline->repository = model->variant->repository;
  loader->main = open_repository(loader, pipeline->repository, error);
  return loader->main != NULL ? g_steal_pointer(&model) : NULL;
}

const GraftVariant *
graft_model_list_variants(const char *path, char **reason)
{
  g_autoptr(GraftSafetensors) file = is_file(path) ? graft_safetensors_open(path, NULL) : NULL;
  g_auto(GraftPipelineConfig) pipeline = {0};
  GraftPart denoiser = {0};
  const GraftFamily *family =
    file != NULL ? graft_single_file_recognise(file, &pipeline, &denoiser, NULL) : NULL;
  const GraftVariant *variants = family != NULL ? list_variants(family, pipeline.index) : NULL;

  graft_part_clear(&denoiser);
  if (variants != NULL)
    graft_variant_guess(variants, file, reason);
  return variants;
}

/* A file's shapes leave some things open. Those are as in the part that the model comes with. */
static gboolean
read_from_file(const Loader *loader, GraftModel *model, int part, const GraftSafetensors *file,
               GError **error)
{
  if (loader->file == NULL) {
    g_autoptr(GraftConfig) whole =
      graft_repository_config(loader->main, loader->folders[part], "config.json", error);
    if (whole == NULL)
      return FALSE;

    g_autoptr(GraftConfig) config = graft_config_within(whole, "text_config");
    return graft_single_file_read(file, model->family, part, NULL, config->root,
                                  &model->parts[part], error);
  }

  const char *constants = loader->pipeline.constants[part];
  g_autoptr(json_t) known = constants != NULL ? graft_constants(constants) : NULL;
  return graft_single_file_read(file, model->family, part, loader->pipeline.prefixes[part], known,
                                &model->parts[part], error);
}

/* It may be one part, or another whole model. */
static gboolean
open_own_repository(Loader *loader, int part, const char *source, GError **error)
{
  loader->own[part] = open_repository(loader, source, error);
  if (loader->own[part] == NULL)
    return FALSE;

  g_autofree char *first = graft_repository_find(
    loader->own[part], "", GRAFT_STRINGS("config.json", "model_index.json"), NULL, error);
  if (first != NULL && g_str_has_suffix(first, "config.json"))
    loader->folders[part] = "";
  return first != NULL;
}

static void
explain_download(const Loader *loader, int part, GError **error)
{
  const char *path = loader->source.model;

  if (loader->file == NULL || loader->own[part] != NULL)
    return;
  if (part == GRAFT_NETWORK_VAE)
    g_prefix_error(error, _("“%s” has no VAE, and --vae gives none. "), path);
  else if (part == GRAFT_NETWORK_IMAGE_ENCODER)
    g_prefix_error(error, _("“%s” has no image encoder, and --image-encoder gives none. "), path);
  else if (part == GRAFT_NETWORK_TEXT_ENCODER)
    g_prefix_error(error, _("“%s” has no text encoder, and --text-encoder gives none. "), path);
  else
    g_prefix_error(error, _("“%s” has no second text encoder. "), path);
}

/* What the model's own VAE says of its latents. NULL if that is not known. */
static json_t *
usual_vae(const Loader *loader, const GraftModel *model)
{
  const char *constants = loader->pipeline.constants[GRAFT_NETWORK_VAE];

  if (loader->file != NULL)
    return constants != NULL ? graft_constants(constants) : NULL;

  g_autoptr(GraftConfig) config = graft_repository_config(
    loader->main, model->family->parts[GRAFT_NETWORK_VAE].folder, "config.json", NULL);
  return config != NULL ? json_incref(config->root) : NULL;
}

/* The denoiser has learnt latents of one scale. Older configs do not state theirs. */
static gboolean
keep_latent_scale(const Loader *loader, const GraftModel *model, GError **error)
{
  const GraftConfig *config = model->parts[GRAFT_NETWORK_VAE].config;
  g_autoptr(json_t) usual = usual_vae(loader, model);

  for (const char *const *key = GRAFT_STRINGS("scaling_factor", "shift_factor"); *key != NULL;
       key++) {
    json_t *wanted = json_object_get(usual, *key), *stated = json_object_get(config->root, *key);

    if (json_is_number(wanted) && !json_is_number(stated))
      json_object_set(config->root, *key, wanted);
    else if (json_is_number(wanted) && json_number_value(wanted) != json_number_value(stated))
      return graft_refuse(error,
                          _("“%s” has another %s than the model’s own VAE, so it was made for "
                            "another model. Check --vae."),
                          config->path, *key);
  }
  return TRUE;
}

/* A source of the first text encoder gives the second too, if it has one. */
static gboolean
has_second_encoder(const Loader *loader, const GraftModel *model)
{
  const char *source = loader->source.text_encoder;
  GraftRepository *first = loader->own[GRAFT_NETWORK_TEXT_ENCODER];

  if (is_file(source)) {
    g_autoptr(GraftSafetensors) file = graft_safetensors_open(source, NULL);
    return file != NULL &&
           graft_single_file_has(file, model->family, GRAFT_NETWORK_SECOND_TEXT_ENCODER);
  }

  g_autoptr(GraftConfig) config =
    first != NULL && *loader->folders[GRAFT_NETWORK_TEXT_ENCODER] != '\0'
      ? graft_repository_config(first,
                                model->family->parts[GRAFT_NETWORK_SECOND_TEXT_ENCODER].folder,
                                "config.json", NULL)
      : NULL;
  return config != NULL;
}

/* Gives the part its config and, if it is in a single file, its weights. */
static gboolean
find_part(Loader *loader, GraftModel *model, int part, GError **error)
{
  gboolean is_text =
    part == GRAFT_NETWORK_TEXT_ENCODER ||
    (part == GRAFT_NETWORK_SECOND_TEXT_ENCODER && has_second_encoder(loader, model));
  const char *own = is_text                               ? loader->source.text_encoder
                    : part == GRAFT_NETWORK_VAE           ? loader->source.vae
                    : part == GRAFT_NETWORK_IMAGE_ENCODER ? loader->source.image_encoder
                                                          : NULL;

  loader->folders[part] = model->family->parts[part].folder;
  if (is_file(own)) {
    g_autoptr(GraftSafetensors) file = graft_single_file_open(own, part, error);
    return file != NULL && read_from_file(loader, model, part, file, error);
  }
  if (own == NULL && loader->file != NULL &&
      graft_single_file_has(loader->file, model->family, part))
    return read_from_file(loader, model, part, loader->file, error);
  if (own != NULL && !open_own_repository(loader, part, own, error)) {
    g_prefix_error(error, "%s: ",
                   is_text                     ? "--text-encoder"
                   : part == GRAFT_NETWORK_VAE ? "--vae"
                                               : "--image-encoder");
    return FALSE;
  }

  model->parts[part].config =
    graft_repository_config(place_of(loader, part), loader->folders[part], "config.json", error);
  if (model->parts[part].config == NULL) {
    explain_download(loader, part, error);
    return FALSE;
  }
  return own == NULL || part != GRAFT_NETWORK_VAE || keep_latent_scale(loader, model, error);
}

/* It may be the tokenizer's own files, or a whole model. */
static gboolean
open_given_tokenizers(Loader *loader, GError **error)
{
  const char *source = loader->source.tokenizer;

  if (is_file(source))
    return graft_refuse(error, _("“%s” is a file. Give --tokenizer the folder that it is in."),
                        source);
  loader->tokenizers = open_repository(loader, source, error);
  if (loader->tokenizers == NULL)
    return FALSE;

  g_autofree char *first = graft_repository_find(
    loader->tokenizers, "", GRAFT_STRINGS("model_index.json", "tokenizer_config.json"), NULL, NULL);
  if (first != NULL ? !g_str_has_suffix(first, "model_index.json")
                    : !graft_path_exists(source, "tokenizer"))
    graft_repository_map_to_root(loader->tokenizers, "tokenizer");
  return TRUE;
}

static gboolean
load_tokenizers(Loader *loader, GraftModel *model, GError **error)
{
  const GraftPipelineConfig *pipeline = &loader->pipeline;

  if (loader->source.tokenizer != NULL) {
    if (open_given_tokenizers(loader, error) &&
        model->family->load_tokenizer(model, loader->tokenizers, error))
      return TRUE;
    g_prefix_error(error, "--tokenizer “%s”: ", loader->source.tokenizer);
    return FALSE;
  }

  if (pipeline->tokenizers != NULL && g_strcmp0(pipeline->tokenizers, pipeline->repository) != 0)
    loader->tokenizers = open_repository(loader, pipeline->tokenizers, NULL);
  if (model->family->load_tokenizer(
        model, loader->tokenizers != NULL ? loader->tokenizers : loader->main, error))
    return TRUE;
  if (loader->file != NULL || pipeline->tokenizers != NULL)
    g_prefix_error(error, _("“%s” has no tokenizer, and --tokenizer gives none. "),
                   loader->source.model);
  return FALSE;
}

static gboolean
map_weights(const Loader *loader, GraftModel *model, int part, GraftLoadDepth depth, GError **error)
{
  if (depth != GRAFT_LOAD_ALL)
    graft_repository_stay_offline(place_of(loader, part));

  GraftWeights *weights = graft_weights_open(place_of(loader, part), loader->folders[part],
                                             model->family->parts[part].stem, NULL,
                                             depth == GRAFT_LOAD_ALL ? error : NULL);
  if (weights != NULL && model->family->parts[part].rename_keys != NULL)
    model->family->parts[part].rename_keys(weights);
  model->parts[part].weights = weights;
  if (weights != NULL || depth != GRAFT_LOAD_ALL)
    return TRUE;
  explain_download(loader, part, error);
  return FALSE;
}

static gboolean
borrow(GraftModel *model, GraftModelSource source, GError **error)
{
  if (model->family != source.lender->family)
    return graft_refuse(error, _("“%s” is not of the family of %s."), source.model,
                        source.lender->title);
  memcpy(model->parts, source.lender->parts, GRAFT_NETWORK_DENOISER * sizeof(GraftPart));
  model->borrows = TRUE;
  return TRUE;
}

/* Small files come first, so that a wrong model is refused before gigabytes are downloaded. */
static GraftModel *
gather(Loader *loader, GraftLoadDepth depth, GError **error)
{
  g_autoptr(GraftModel) model = is_file(loader->source.model)
                                  ? start_from_file(loader, error)
                                  : start_from_repository(loader, depth, error);
  if (model == NULL || (loader->source.lender != NULL && !borrow(model, loader->source, error)))
    return NULL;

  const GraftFamily *family = model->family;
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (family->parts[part].folder != NULL && model->parts[part].config == NULL &&
        !find_part(loader, model, part, error))
      return NULL;
  if (!family->configure(model, error) ||
      (depth != GRAFT_LOAD_SHAPES && !model->borrows && !load_tokenizers(loader, model, error)))
    return NULL;
  for (int part = model->borrows ? GRAFT_NETWORK_DENOISER : 0; part < GRAFT_N_PARTS; part++)
    if (family->parts[part].folder != NULL && model->parts[part].weights == NULL &&
        !map_weights(loader, model, part, depth, error))
      return NULL;
  for (int part = model->borrows ? GRAFT_NETWORK_DENOISER : 0; part < GRAFT_N_PARTS; part++)
    if (family->parts[part].folder != NULL)
      model->parts[part].conversion = graft_conversion_new(
        part == GRAFT_NETWORK_VAE ? GRAFT_STORAGE_AS_STORED : loader->source.storage);
  /* --distilled or the file's own config may have overruled the guess. */
  if (model->variant != NULL && model->variant->is_distilled != (model->distilled != NULL)) {
    model->variant = NULL;
    g_clear_pointer(&model->variant_reason, g_free);
  }
  if (family->calibrate != NULL && graft_model_has_weights(model) &&
      !family->calibrate(model, error))
    return NULL;
  if (g_str_equal(loader->source.model, GRAFT_PRACTICE_MODEL))
    model->title = _("Practice model");
  return graft_model_list_layers(model, error) ? g_steal_pointer(&model) : NULL;
}

static GraftModel *
load(GraftModelSource source, GraftLoadDepth depth, const GraftProgress *progress, GError **error)
{
  g_auto(Loader) loader = {source, .progress = progress};
  g_autoptr(GraftModel) model = gather(&loader, depth, error);

  for (int part = 0; model != NULL && part < GRAFT_N_PARTS; part++) {
    if (graft_repository_changed(place_of(&loader, part))) { /* never mix two commits */
      g_auto(Loader) again = {source, .progress = progress};
      return gather(&again, depth, error);
    }
  }
  return g_steal_pointer(&model);
}

static GraftModel *
load_all(GraftModelSource source, const GraftProgress *progress, GError **error)
{
  /* Every tensor of the files that are here is checked before the rest is downloaded. */
  if (is_file(source.model) || is_file(source.text_encoder) || is_file(source.vae) ||
      is_file(source.image_encoder)) {
    g_autoptr(GraftModel) model = load(source, GRAFT_LOAD_TEXT, progress, error);

    if (model == NULL || graft_model_has_weights(model))
      return g_steal_pointer(&model);
  }
  return load(source, GRAFT_LOAD_ALL, progress, error);
}

GraftModel *
graft_model_open(GraftModelSource source, GraftLoadDepth depth, const GraftProgress *progress,
                 GError **error)
{
  if (!graft_progress_report(progress, GRAFT_PHASE_LOADING, 0, 0, source.model, error))
    return NULL;
  if (depth != GRAFT_LOAD_ALL)
    return load(source, depth, progress, error);

  g_autoptr(GraftModel) model = load_all(source, progress, error);
  for (int part = 0; model != NULL && part < GRAFT_N_PARTS; part++)
    if (model->parts[part].conversion != NULL &&
        !graft_conversion_run(model->parts[part].conversion, progress, error))
      return NULL;
  return g_steal_pointer(&model);
}
