#include "models/loader.h"

#include "base/file.h"
#include "base/host.h"
#include "io/weights/llama-cpp.h"
#include "models/experts.h"
#include "models/native-checkpoint.h"
#include "models/other-expert.h"
#include "models/single-file.h"

/* The option that gives another network, and what is said if none can be had. */
typedef struct {
  const char *key;
  gsize source;
  const char *absent, *unfit;
} Replacement;

static const Replacement roles[GRAFT_N_NETWORK_ROLES] = {
  [GRAFT_NETWORK_TEXT_ENCODER] =
    {"text-encoder", offsetof(GraftModelSource, text_encoder),
     N_("“%s” has no text encoder, and --text-encoder gives none. "),
     N_("“%s” holds no text encoder that fits this model. Check --text-encoder.")},
  [GRAFT_NETWORK_VAE] = {"vae", offsetof(GraftModelSource, vae),
                         N_("“%s” has no VAE, and --vae gives none. "),
                         N_("“%s” holds no VAE that fits this model. Check --vae.")},
  [GRAFT_NETWORK_IMAGE_ENCODER] =
    {"image-encoder", offsetof(GraftModelSource, image_encoder),
     N_("“%s” has no image encoder, and --image-encoder gives none. "),
     N_("“%s” holds no image encoder that fits this model. Check --image-encoder.")},
};

static const Replacement second_text_encoder = {
  "text-encoder-2", offsetof(GraftModelSource, text_encoder_2),
  N_("“%s” has no second text encoder, and --text-encoder-2 gives none. "),
  N_("“%s” holds no second text encoder that fits this model. Check --text-encoder-2.")};

static const Replacement *
replacement_of(const GraftModel *model, int index)
{
  GraftNetworkRole role = model->networks[index]->role;
  return role == GRAFT_NETWORK_TEXT_ENCODER && index > 0 ? &second_text_encoder : &roles[role];
}

typedef struct {
  GraftModelSource source;
  GraftLoadDepth depth;
  const GraftProgress *progress;

  GraftSafetensors *file; /* the model, if it is a single file; and then what it implies */
  GraftPipelineConfig pipeline;

  /* A network that is in no file, and has no repository of its own, is in the main one. For a model
   * in a single file, that is the published model's on the hub. */
  GraftRepository *main, *own[GRAFT_MAX_NETWORKS], *tokenizers;
  const char *folders[GRAFT_MAX_NETWORKS];
  char *mmproj; /* the vision tower beside a text encoder in GGUF, or NULL */
} Loader;

static void
loader_clear(Loader *loader)
{
  g_clear_pointer(&loader->file, graft_safetensors_free);
  g_free(loader->mmproj);
  g_clear_pointer(&loader->main, graft_repository_free);
  g_clear_pointer(&loader->tokenizers, graft_repository_free);
  for (int i = 0; i < GRAFT_MAX_NETWORKS; i++)
    g_clear_pointer(&loader->own[i], graft_repository_free);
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
  GraftRepository *repository = graft_repository_open(place, loader->progress, error);

  if (repository != NULL && loader->depth == GRAFT_LOAD_HEADERS)
    graft_repository_fetch_only_headers(repository);
  return repository;
}

static gboolean
needs_weights(const Loader *loader)
{
  return loader->depth == GRAFT_LOAD_ALL || loader->depth == GRAFT_LOAD_HEADERS;
}

static GraftRepository *
repository_of(const Loader *loader, int index)
{
  return loader->own[index] != NULL ? loader->own[index] : loader->main;
}

static gboolean
is_set(const json_t *value)
{
  return json_is_true(value) || json_is_number(value);
}

/* By the pipeline's class in an index, or by the model type in a native checkpoint's config. A
 * family that also needs a key in the index comes before one that does not. */
static const GraftFamily *
find_family(const GraftConfig *config)
{
  const char *pipeline = graft_json_get_string(config->root, "_class_name"),
             *model_type = graft_json_get_string(config->root, "model_type");
  const GraftFamily *found = NULL;

  for (const GraftFamily *const *each = graft_families; *each != NULL; each++) {
    const GraftFamily *family = *each;
    const GraftNativeCheckpoint *native = family->native_checkpoint;

    if (native != NULL ? g_strcmp0(native->model_type, model_type) != 0
                       : pipeline == NULL || !g_strv_contains(family->pipeline_classes, pipeline))
      continue;
    if (family->index_key == NULL)
      found = family;
    else if (is_set(json_object_get(config->root, family->index_key)))
      return family;
  }
  return found;
}

static const GraftVariant *
list_variants(const GraftModel *model)
{
  const char *only = model->family->variants_of;
  return only == NULL || graft_model_has_pipeline(model, only) ? model->family->variants : NULL;
}

/* The one that was asked for, or for a single file the likeliest. A folder's configs tell. */
static gboolean
choose_variant(const Loader *loader, GraftModel *model, GError **error)
{
  const GraftModelSource *source = &loader->source;
  const GraftVariant *variants = list_variants(model);
  GraftToggle distilled = source->overrides.distilled;

  if (source->variant != NULL && !g_str_equal(source->variant, "auto")) {
    model->variant = graft_variant_find(variants, source->variant, source->model, error);
    if (model->variant == NULL)
      return graft_error_set_option(error, "variant");
    if (graft_toggle_or(distilled, model->variant->is_distilled) != model->variant->is_distilled)
      return graft_refuse_option(error, "distilled",
                                 _("--distilled contradicts --variant %s. Set it to auto."),
                                 model->variant->name);
  } else if (variants != NULL && loader->file != NULL) {
    model->variant = graft_variant_guess(variants, loader->file, &model->variant_reason);
  } else {
    return TRUE;
  }

  g_autofree char *others = graft_variant_list_supported(variants);
  if (model->variant->is_unsupported && model->variant_reason != NULL)
    return graft_refuse_option(
      error, "variant", _("Graft cannot train “%s”. %s If that is wrong, set --variant (%s)."),
      source->model, model->variant_reason, others);
  if (model->variant->is_unsupported)
    return graft_refuse(error, _("Graft cannot train %s. Choose another model."),
                        model->variant->title);
  json_object_update_new(model->index->root, graft_constants(model->variant->index));
  json_object_update_new(model->scheduler_config->root, graft_constants(model->variant->scheduler));
  if (model->denoiser->config != NULL) /* of a single file */
    json_object_update_new(model->denoiser->config->root,
                           graft_constants(model->variant->denoiser));
  return TRUE;
}

/* For a repository without an index. If it is no native checkpoint either, @cause is what went
 * wrong. */
static GraftModel *
start_from_native_checkpoint(Loader *loader, const GError *cause, GError **error)
{
  const GraftModelSource *source = &loader->source;
  g_autoptr(GraftConfig) config = !graft_error_is_cancelled(cause)
                                    ? graft_repository_config(loader->main, "", "config.json", NULL)
                                    : NULL;
  const GraftFamily *family = config != NULL ? find_family(config) : NULL;

  if (family == NULL || family->native_checkpoint == NULL) {
    g_propagate_error(error, g_error_copy(cause));
    return NULL;
  }
  if (source->text_encoder != NULL || source->vae != NULL || source->image_encoder != NULL)
    return graft_refuse_null(
      error,
      _("“%s” holds all of its networks. Leave out --text-encoder, --vae and "
        "--image-encoder."),
      source->model);

  g_autoptr(GraftModel) model =
    graft_model_new(family, g_steal_pointer(&config), loader->source.lender);
  if (!choose_variant(loader, model, error))
    return NULL;
  if (!graft_path_exists(source->model, "tokenizer"))
    loader->pipeline.tokenizers = family->native_checkpoint->tokenizers;
  return graft_native_checkpoint_open(model, loader->main, needs_weights(loader), error)
           ? g_steal_pointer(&model)
           : NULL;
}

static GraftModel *
start_from_repository(Loader *loader, GError **error)
{
  g_autoptr(GError) cause = NULL;

  loader->main = open_repository(loader, loader->source.model, error);
  if (loader->main == NULL)
    return NULL;

  g_autofree char *path =
    graft_repository_find(loader->main, "", GRAFT_STRINGS(GRAFT_MODEL_INDEX_FILES), NULL, &cause);
  g_autoptr(GraftConfig) index = path != NULL ? graft_config_read(path, &cause) : NULL;
  if (index == NULL)
    return start_from_native_checkpoint(loader, cause, error);

  const char *pipeline = graft_json_get_string(index->root, "_class_name");
  const GraftFamily *family = find_family(index);
  if (family == NULL || family->native_checkpoint != NULL)
    return graft_refuse_null(error,
                             _("“%s” describes a %s, which Graft cannot train. Choose one of the "
                               "families that the manual lists."),
                             index->path, pipeline != NULL ? pipeline : "?");

  g_autoptr(GraftModel) model =
    graft_model_new(family, g_steal_pointer(&index), loader->source.lender);
  const json_t *scheduler = json_array_get(json_object_get(model->index->root, "scheduler"), 0);

  model->scheduler_config =
    family->scheduler != NULL && !json_is_string(scheduler)
      ? graft_config_new(path, graft_constants(family->scheduler))
      : graft_repository_config(loader->main, "scheduler", "scheduler_config.json", error);
  return model->scheduler_config != NULL && choose_variant(loader, model, error)
           ? g_steal_pointer(&model)
           : NULL;
}

static GraftModel *
start_from_file(Loader *loader, GError **error)
{
  GraftPipelineConfig *pipeline = &loader->pipeline;

  loader->file = graft_single_file_open(loader->source.model, GRAFT_NETWORK_DENOISER, error);

  g_autoptr(GraftModel) model =
    loader->file != NULL
      ? graft_single_file_recognise(loader->file, loader->source.lender, pipeline, error)
      : NULL;
  if (model == NULL || !choose_variant(loader, model, error))
    return NULL;
  if (model->variant == NULL || model->variant_reason != NULL)
    graft_add_stated_config(model->scheduler_config->root, loader->file, "scheduler");
  if (model->variant != NULL && model->variant->repository != NULL)
    pipeline->repository = model->variant->repository;
  loader->main = open_repository(loader, pipeline->repository, error);
  return loader->main != NULL ? g_steal_pointer(&model) : NULL;
}

/* A model with only its denoiser, or NULL. So may the @file be. */
static GraftModel *
recognise(const GraftSafetensors *file)
{
  return file != NULL ? graft_single_file_recognise(file, NULL, &(GraftPipelineConfig){0}, NULL)
                      : NULL;
}

const GraftVariant *
graft_model_list_variants(const char *path, char **reason)
{
  g_autoptr(GraftSafetensors) file = is_file(path) ? graft_safetensors_open(path, NULL) : NULL;
  g_autoptr(GraftModel) model = recognise(file);
  const GraftVariant *variants = model != NULL ? list_variants(model) : NULL;

  if (variants != NULL)
    graft_variant_guess(variants, file, reason);
  return variants;
}

const GraftFamily *
graft_model_family_of_file(const char *path)
{
  g_autoptr(GraftSafetensors) file = is_file(path) ? graft_safetensors_open(path, NULL) : NULL;
  g_autoptr(GraftModel) model = recognise(file);

  return model != NULL ? model->family : NULL;
}

/* The index of a modular pipeline may keep a component in another repository on the hub. This opens
 * that one, and changes the component's @folder, unless the main repository has the @file. */
static GraftRepository *
open_elsewhere(const Loader *loader, const GraftModel *model, const char **folder, const char *file)
{
  const json_t *spec = json_array_get(json_object_get(model->index->root, *folder), 2);
  const char *id = graft_json_get_string(spec, "pretrained_model_name_or_path"),
             *subfolder = graft_json_get_string(spec, "subfolder");

  if (id == NULL || !graft_is_hub_id(id) || (subfolder != NULL && strstr(subfolder, "..") != NULL))
    return NULL;

  g_autofree char *own =
    graft_repository_find(loader->main, *folder, GRAFT_STRINGS(file), NULL, NULL);
  GraftRepository *other = own == NULL ? open_repository(loader, id, NULL) : NULL;

  if (other != NULL)
    *folder = subfolder != NULL ? subfolder : "";
  return other;
}

/* The config that the model's own @network has, as far as that is known. */
static json_t *
usual_config(const Loader *loader, const GraftModel *model, const GraftNetwork *network,
             GError **error)
{
  if (loader->file != NULL)
    return graft_constants(graft_pipeline_config_find(&loader->pipeline, network->name).constants);

  const char *folder = graft_network_folder(network);
  g_autoptr(GraftRepository) other = open_elsewhere(loader, model, &folder, "config.json");
  g_autoptr(GraftConfig) whole =
    graft_repository_config(other != NULL ? other : loader->main, folder, "config.json", error);
  g_autoptr(GraftConfig) config = whole != NULL ? graft_network_own_config(network, whole) : NULL;
  return config != NULL ? json_incref(config->root) : NULL;
}

/* A file's shapes leave some things open. Those are as in the network that the model comes with. */
static gboolean
read_from_file(const Loader *loader, GraftModel *model, int index, const GraftSafetensors *file,
               GError **error)
{
  GraftNetwork *network = model->networks[index];
  g_autoptr(json_t) known = usual_config(loader, model, network, error);
  GraftNetworkLocation location =
    graft_single_file_locate(file, model->family, index,
                             graft_pipeline_config_find(&loader->pipeline, network->name).prefix);

  if (known == NULL)
    return FALSE;
  if (location.marker == NULL)
    return graft_refuse(error, _(replacement_of(model, index)->unfit), file->path);
  return graft_network_read_file(network, location, known, error) &&
         graft_config_check(network->config, error);
}

static gboolean
explain_download(const Loader *loader, const GraftModel *model, int index, GError **error)
{
  const Replacement *replacement = replacement_of(model, index);

  if (loader->file == NULL || loader->own[index] != NULL)
    return FALSE;
  g_prefix_error(error, _(replacement->absent), loader->source.model);
  return graft_error_set_option(error, replacement->key);
}

/* The denoiser has learnt latents of one scale. Older configs do not state theirs. */
static gboolean
keep_latent_scale(const Loader *loader, const GraftModel *model, GError **error)
{
  const GraftConfig *config = model->vae->config;
  g_autoptr(json_t) usual = usual_config(loader, model, model->vae, NULL);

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

static gboolean
file_has_network(const char *path, const GraftModel *model, int index)
{
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);
  return file != NULL && graft_single_file_locate(file, model->family, index, NULL).marker != NULL;
}

/* What an option gives in place of network @index, or NULL. The source of the first text encoder
 * gives the second too, if it has that. */
static const char *
given_source(const Loader *loader, const GraftModel *model, int index)
{
  const GraftNetwork *network = model->networks[index];
  const Replacement *replacement = replacement_of(model, index);
  const char *source = replacement->key != NULL
                         ? G_STRUCT_MEMBER(const char *, &loader->source, replacement->source)
                         : NULL;

  if (source != NULL || replacement != &second_text_encoder)
    return source;
  if ((source = loader->source.text_encoder) == NULL)
    return NULL;
  /* One that is published as a part of the denoiser may have been tuned with it. */
  if (network->comfy_prefix != NULL && g_str_has_prefix(network->comfy_prefix, "diffusion_model"))
    return loader->file != NULL &&
               graft_single_file_locate(loader->file, model->family, index, NULL).marker == NULL
             ? source
             : NULL;
  if (is_file(source))
    return file_has_network(source, model, index) ? source
           : network->folder != NULL              ? loader->mmproj
                                                  : NULL;
  if (network->folder != NULL) /* the two share their files */
    return source;

  g_autoptr(GraftConfig) config =
    loader->own[index - 1] != NULL && *loader->folders[index - 1] != '\0'
      ? graft_repository_config(loader->own[index - 1], network->name, "config.json", NULL)
      : NULL;
  return config != NULL ? source : NULL;
}

/* Gives a network its config and, if it is in a single file, its weights. */
static gboolean
find_network(Loader *loader, GraftModel *model, int index, const char *given, GError **error)
{
  GraftNetwork *network = model->networks[index];

  loader->folders[index] = graft_network_folder(network);
  if (is_file(given)) {
    g_autoptr(GraftSafetensors) file = graft_single_file_open(given, network->role, error);
    return file != NULL && read_from_file(loader, model, index, file, error);
  }
  if (given == NULL && loader->file != NULL &&
      graft_single_file_locate(loader->file, model->family, index, NULL).marker != NULL)
    return read_from_file(loader, model, index, loader->file, error);
  if (given != NULL) { /* It may be one network, or another whole model. */
    GraftRepository *own = loader->own[index] = open_repository(loader, given, error);
    g_autofree char *first =
      own != NULL ? graft_repository_find(
                      own, "", GRAFT_STRINGS("config.json", GRAFT_MODEL_INDEX_FILES), NULL, error)
                  : NULL;

    if (first == NULL) {
      g_prefix_error(error, "--%s: ", replacement_of(model, index)->key);
      return FALSE;
    }
    if (g_str_has_suffix(first, "config.json"))
      loader->folders[index] = "";
  } else {
    loader->own[index] = open_elsewhere(loader, model, &loader->folders[index], "config.json");
  }
  network->config = graft_repository_config(repository_of(loader, index), loader->folders[index],
                                            "config.json", error);
  if (network->config == NULL)
    return explain_download(loader, model, index, error);
  return given == NULL || network != model->vae || keep_latent_scale(loader, model, error);
}

static gboolean
check_widths(const GraftModel *model, GError **error)
{
  int channels = model->denoiser->channels;

  if (!graft_network_check_width(model->text_encoder, model->text.width,
                                 model->denoiser->text_width, error))
    return FALSE;
  return model->latents.channels == channels ||
         graft_refuse_option(
           error, "vae",
           _("“%s” has %d latent channels, but the denoiser takes %d. Use a VAE made "
             "for this model."),
           model->vae->config->path, model->latents.channels, channels);
}

static gboolean
configure(Loader *loader, GraftModel *model, GError **error)
{
  if (loader->source.text_encoder_2 != NULL && replacement_of(model, 1) != &second_text_encoder)
    return graft_refuse_option(error, "text-encoder-2",
                               _("“%s” has only one text encoder. Leave out --text-encoder-2."),
                               loader->source.model);
  if (is_file(loader->source.text_encoder))
    loader->mmproj = graft_llama_cpp_find_mmproj(loader->source.text_encoder);
  for (int i = 0; model->networks[i] != NULL; i++) {
    GraftNetwork *network = model->networks[i];
    const char *given = given_source(loader, model, i);

    if (graft_model_owns(model, network) &&
        ((network->config == NULL && !find_network(loader, model, i, given, error)) ||
         !graft_network_configure(network, error)))
      return given != NULL && graft_error_set_option(error, replacement_of(model, i)->key);
  }
  return model->family->configure(model, error) &&
         (model->scheduler != NULL || graft_model_use_flow(model, NULL, error)) &&
         check_widths(model, error) && graft_model_check_lone_expert(model, error);
}

/* It may be the tokenizer's own files, or a whole model. */
static gboolean
open_given_tokenizers(Loader *loader, const GraftNetwork *encoder, GError **error)
{
  const char *folder = encoder->tokenizer != NULL ? encoder->tokenizer : "tokenizer";
  const char *source = loader->source.tokenizer;

  if (is_file(source))
    return graft_refuse(error, _("“%s” is a file. Give --tokenizer the folder that it is in."),
                        source);
  loader->tokenizers = open_repository(loader, source, error);
  if (loader->tokenizers == NULL)
    return FALSE;

  g_autofree char *first = graft_repository_find(
    loader->tokenizers, "", GRAFT_STRINGS(GRAFT_MODEL_INDEX_FILES, "tokenizer_config.json"), NULL,
    NULL);
  if (first != NULL ? !g_str_has_suffix(first, "model_index.json")
                    : !graft_path_exists(source, folder))
    graft_repository_map_to_root(loader->tokenizers, folder);
  return TRUE;
}

/* In diffusers, "text_encoder_2" has "tokenizer_2". */
static gboolean
read_tokenizers(const Loader *loader, GraftModel *model, GraftRepository *repository,
                GError **error)
{
  for (GraftNetwork **at = model->networks; (*at)->role == GRAFT_NETWORK_TEXT_ENCODER; at++) {
    if ((*at)->class->load_tokenizer == NULL)
      continue;

    g_autofree char *usual = g_strconcat("tokenizer", (*at)->name + strlen("text_encoder"), NULL);
    const char *folder = (*at)->tokenizer != NULL ? (*at)->tokenizer : usual;
    g_autoptr(GraftRepository) other =
      repository == loader->main ? open_elsewhere(loader, model, &folder, "tokenizer_config.json")
                                 : NULL;

    if (!(*at)->class->load_tokenizer(*at, other != NULL ? other : repository, folder, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
load_tokenizers(Loader *loader, GraftModel *model, GError **error)
{
  const GraftPipelineConfig *pipeline = &loader->pipeline;

  if (loader->source.tokenizer != NULL) {
    if (open_given_tokenizers(loader, model->text_encoder, error) &&
        read_tokenizers(loader, model, loader->tokenizers, error))
      return TRUE;
    g_prefix_error(error, "--tokenizer “%s”: ", loader->source.tokenizer);
    return graft_error_set_option(error, "tokenizer");
  }

  if (pipeline->tokenizers != NULL && g_strcmp0(pipeline->tokenizers, pipeline->repository) != 0)
    loader->tokenizers = open_repository(loader, pipeline->tokenizers, NULL);
  if (read_tokenizers(loader, model, loader->tokenizers != NULL ? loader->tokenizers : loader->main,
                      error))
    return TRUE;
  if (loader->file == NULL && pipeline->tokenizers == NULL)
    return FALSE;
  g_prefix_error(error, _("“%s” has no tokenizer, and --tokenizer gives none. "),
                 loader->source.model);
  return graft_error_set_option(error, "tokenizer");
}

static GraftStorage
storage_of(const GraftModel *model, const GraftNetwork *network, GraftStorage storage)
{
  if (network->role == GRAFT_NETWORK_VAE || network == model->stand_in)
    return GRAFT_STORAGE_AS_STORED;
  return network->role == GRAFT_NETWORK_DENOISER ? storage
                                                 : storage & ~GRAFT_STORAGE_FOR_INT8_MATMUL;
}

static gboolean
map_weights(const Loader *loader, GraftModel *model, int index, GError **error)
{
  GraftNetwork *network = model->networks[index];
  GraftRepository *repository = repository_of(loader, index);

  network->conversion = graft_conversion_new(storage_of(model, network, loader->source.storage));
  if (network->weights != NULL || model->family->native_checkpoint != NULL)
    return TRUE;
  if (needs_weights(loader))
    return graft_network_map_folder(network, repository, loader->folders[index], error) ||
           explain_download(loader, model, index, error);
  graft_repository_stay_offline(repository);
  graft_network_map_folder(network, repository, loader->folders[index], NULL);
  return TRUE;
}

/* Small files come first, so that a wrong model is refused before gigabytes are downloaded. */
static GraftModel *
assemble(Loader *loader, GError **error)
{
  const GraftModelSource *source = &loader->source;
  g_autoptr(GraftModel) model =
    is_file(source->model) ? start_from_file(loader, error) : start_from_repository(loader, error);
  if (model == NULL)
    return NULL;

  const GraftVariant *variants = list_variants(model);
  const GraftFamily *family = find_family(model->index); /* which a variant may have changed */
  if (family != NULL && family != model->family)
    model = graft_model_move(model, family, source->lender);
  family = model->family;
  model->storage = source->storage;
  if (source->lender != NULL && !model->borrows)
    return graft_refuse_null(error, _("“%s” is not of the family of %s."), source->model,
                             source->lender->title);
  model->overrides = source->overrides;
  if (loader->file != NULL && model->low_noise_denoiser != NULL &&
      !graft_model_open_other_expert(model, source->model, variants, error))
    return NULL;
  if (!configure(loader, model, error) || (loader->depth != GRAFT_LOAD_SHAPES && !model->borrows &&
                                           !load_tokenizers(loader, model, error)))
    return NULL;
  for (int i = 0; model->networks[i] != NULL; i++)
    if (graft_model_owns(model, model->networks[i]) && !map_weights(loader, model, i, error))
      return NULL;
  /* --distilled or the file's own config may have overruled the guess. */
  if (model->variant != NULL && model->variant->is_distilled != (model->distilled != NULL)) {
    model->variant = NULL;
    g_clear_pointer(&model->variant_reason, g_free);
  }
  if (family->calibrate != NULL && graft_model_has_weights(model) &&
      !family->calibrate(model, error))
    return NULL;
  if (g_str_equal(source->model, GRAFT_PRACTICE_MODEL))
    model->title = _("Practice model");

  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  return graft_model_list_layers(model, graph, error) ? g_steal_pointer(&model) : NULL;
}

static gboolean
has_met_newer_commit(const Loader *loader)
{
  gboolean changed = loader->main != NULL && graft_repository_changed(loader->main);

  for (int i = 0; i < GRAFT_MAX_NETWORKS; i++)
    changed |= loader->own[i] != NULL && graft_repository_changed(loader->own[i]);
  return changed;
}

/* Two commits are never mixed, and what is wrong with such a mixture is no error. */
static GraftModel *
load(GraftModelSource source, GraftLoadDepth depth, const GraftProgress *progress, GError **error)
{
  g_auto(Loader) loader = {source, depth, .progress = progress};
  g_auto(Loader) again = {source, depth, .progress = progress};
  g_autoptr(GError) cause = NULL;
  g_autoptr(GraftModel) model = assemble(&loader, &cause);

  if (has_met_newer_commit(&loader) && (cause == NULL || !graft_error_is_cancelled(cause)))
    return assemble(&again, error);
  if (cause != NULL)
    g_propagate_error(error, g_steal_pointer(&cause));
  return g_steal_pointer(&model);
}

static gboolean
has_values(const GraftModel *model)
{
  GRAFT_FOR_NETWORKS (network, model)
    if (network->weights == NULL || !graft_weights_have_values(network->weights))
      return FALSE;
  return TRUE;
}

GraftModel *
graft_model_open(GraftModelSource source, GraftLoadDepth depth, const GraftProgress *progress,
                 GError **error)
{
  if (!graft_progress_report(progress, GRAFT_PHASE_LOADING, 0, 0, source.model, error))
    return NULL;
  if (depth != GRAFT_LOAD_ALL)
    return load(source, depth, progress, error);

  /* The tensors of the files that are here are checked first, and then the others by their headers.
   * Only then are weights downloaded. */
  gboolean has_files = is_file(source.model) || is_file(source.text_encoder) ||
                       is_file(source.text_encoder_2) || is_file(source.vae) ||
                       is_file(source.image_encoder);
  static const GraftLoadDepth stages[] = {GRAFT_LOAD_TEXT, GRAFT_LOAD_HEADERS, GRAFT_LOAD_ALL};
  gsize stage = has_files ? 0 : 1;
  g_autoptr(GraftModel) model = load(source, stages[stage], progress, error);

  while (model != NULL && !has_values(model) && ++stage < G_N_ELEMENTS(stages)) {
    graft_model_free(model);
    model = load(source, stages[stage], progress, error);
  }
  for (int i = 0; model != NULL && model->networks[i] != NULL; i++)
    if (!graft_conversion_run(model->networks[i]->conversion, progress, error))
      return NULL;
  return g_steal_pointer(&model);
}
