#include "models/model.h"

#include "base/file.h"
#include "base/host.h"

const GraftFamily *const graft_families[] = {&graft_family_flux2,      &graft_family_z_image,
                                             &graft_family_qwen_image, &graft_family_sdxl,
                                             &graft_family_sd,         NULL};

static gboolean
has_part(const GraftModel *model, GraftPartKind part)
{
  return model->family->parts[part].folder != NULL;
}

/* Says what a file is, since none can stand for a model. */
static gboolean
refuse_file(const char *path, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path);
  g_autoptr(GraftSafetensors) file = NULL;

  if (g_str_has_suffix(path, ".json"))
    return graft_refuse(error, _("“%s” is one file of a model. Give its folder, “%s”."), path,
                        folder);
  file = graft_safetensors_open(path, error);
  return file != NULL &&
         graft_refuse(error,
                      _("“%s” is a single file, and Graft reads models in the diffusers layout. "
                        "Give a folder with config files, or a Hugging Face id."),
                      path);
}

static GraftRepository *
open_source(const char *source, const GraftProgress *progress, GError **error)
{
  g_autofree char *place =
    g_str_equal(source, GRAFT_PRACTICE_MODEL) ? graft_host_data_path(source) : g_strdup(source);

  if (g_file_test(place, G_FILE_TEST_IS_REGULAR)) {
    refuse_file(place, error);
    return NULL;
  }
  return graft_repository_open(place, progress, error);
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

/* The repositories that a model's parts come from. A part without its own is in the main one. */
typedef struct {
  GraftRepository *main, *own[GRAFT_N_PARTS];
  const char *folders[GRAFT_N_PARTS];
} Places;

static void
places_clear(Places *places)
{
  g_clear_pointer(&places->main, graft_repository_free);
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    g_clear_pointer(&places->own[part], graft_repository_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Places, places_clear)

static GraftRepository *
place_of(const Places *places, int part)
{
  return places->own[part] != NULL ? places->own[part] : places->main;
}

static gboolean
read_config(GraftModel *model, Places *places, int part, const char *own,
            const GraftProgress *progress, GError **error)
{
  places->folders[part] = model->family->parts[part].folder;
  if (own != NULL) {
    places->own[part] = open_source(own, progress, error);
    if (places->own[part] == NULL)
      return FALSE;
    /* It may be another whole model. */
    g_autofree char *first = graft_repository_find(
      places->own[part], "", GRAFT_STRINGS("config.json", "model_index.json"), NULL, error);
    if (first == NULL)
      return FALSE;
    if (g_str_has_suffix(first, "config.json"))
      places->folders[part] = "";
  }
  model->parts[part].config =
    graft_repository_config(place_of(places, part), places->folders[part], "config.json", error);
  return model->parts[part].config != NULL;
}

static gboolean
map_weights(GraftModel *model, const Places *places, int part, GraftLoadDepth depth, GError **error)
{
  if (depth != GRAFT_LOAD_ALL)
    graft_repository_stay_offline(place_of(places, part));

  GraftWeights *weights =
    graft_weights_open(place_of(places, part), places->folders[part],
                       model->family->parts[part].stem, depth == GRAFT_LOAD_ALL ? error : NULL);
  if (weights != NULL && model->family->parts[part].respell != NULL)
    model->family->parts[part].respell(weights);
  model->parts[part].weights = weights;
  return weights != NULL || depth != GRAFT_LOAD_ALL;
}

static gint64
count_parameters(const GraftGraph *graph, guint first)
{
  gint64 count = 0;

  for (guint id = first; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];
    count += tensor->role == GRAFT_ROLE_FROZEN ? graft_elements(tensor) : 0;
  }
  return count;
}

/* Records every network once, which checks each tensor and lists the layers. */
static gboolean
survey(GraftModel *model, GError **error)
{
  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  GraftScope scopes[GRAFT_N_PARTS];
  const GraftFamily *family = model->family;
  GraftWeights *denoiser = model->parts[GRAFT_PART_DENOISER].weights;

  for (int part = 0; part < GRAFT_N_PARTS; part++) {
    scopes[part] = graft_model_scope(model, part, graph, NULL);
    scopes[part].survey = family->parts[part].lora_prefix != NULL ? model->layers : NULL;
  }

  GraftFrame frame = {1, {64, 64}, .text_capacity = model->text.step};
  gint64 side = frame.size.width / model->latents.stride;
  GraftDenoiserInputs in = {&frame,
                            graft_graph_input(graph, "latents", GRAFT_F32,
                                              GRAFT_SHAPE(1, side, side, model->latents.channels)),
                            .text = family->encode_text(model, scopes, frame.text_capacity)};
  guint first = graph->tensors->len;

  model->parts[GRAFT_PART_TEXT_ENCODER].parameters = count_parameters(graph, 0);
  family->encode_image(model, scopes[GRAFT_PART_VAE],
                       graft_graph_input(graph, "pixels", GRAFT_F32, GRAFT_SHAPE(1, 64, 64, 3)));
  family->decode_image(model, scopes[GRAFT_PART_VAE], in.latents);
  model->parts[GRAFT_PART_VAE].parameters = count_parameters(graph, first);
  first = graph->tensors->len;
  family->predict(model, scopes[GRAFT_PART_DENOISER], &in);
  model->parts[GRAFT_PART_DENOISER].parameters = count_parameters(graph, first);
  return graft_graph_check(graph, error) &&
         (denoiser == NULL || graft_weights_check_all_claimed(denoiser, error));
}

/* Small files come first, so that a wrong model is refused before gigabytes are downloaded. */
static GraftModel *
load(Places *places, GraftModelSource source, GraftLoadDepth depth, const GraftProgress *progress,
     GError **error)
{
  const char *own[GRAFT_N_PARTS] = {
    [GRAFT_PART_TEXT_ENCODER] = source.text_encoder, [GRAFT_PART_VAE] = source.vae};

  places->main = open_source(source.model, progress, error);

  g_autoptr(GraftConfig) index =
    places->main != NULL ? graft_repository_config(places->main, "", "model_index.json", error)
                         : NULL;
  const GraftFamily *family = index != NULL ? detect_family(index, error) : NULL;
  if (family == NULL)
    return NULL;

  g_autoptr(GraftModel) model = g_malloc0(family->model_size);
  model->family = family;
  model->index = g_steal_pointer(&index);
  model->tuning = source.tuning;
  model->layers = g_ptr_array_new_with_free_func((GDestroyNotify) graft_layer_free);

  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (has_part(model, part) && !read_config(model, places, part, own[part], progress, error))
      return NULL;
  model->scheduler =
    graft_repository_config(places->main, "scheduler", "scheduler_config.json", error);
  if (model->scheduler == NULL || !family->configure(model, error) ||
      (depth != GRAFT_LOAD_SHAPES && !family->load_tokenizer(model, places->main, error)))
    return NULL;
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (has_part(model, part) && !map_weights(model, places, part, depth, error))
      return NULL;
  if (family->calibrate != NULL && graft_model_has_weights(model) &&
      !family->calibrate(model, error))
    return NULL;
  if (g_str_equal(source.model, GRAFT_PRACTICE_MODEL))
    model->title = _("Practice model");
  return survey(model, error) ? g_steal_pointer(&model) : NULL;
}

GraftModel *
graft_model_open(GraftModelSource source, GraftLoadDepth depth, const GraftProgress *progress,
                 GError **error)
{
  g_auto(Places) places = {0};
  g_autoptr(GraftModel) model = NULL;

  if (!graft_progress_report(progress, GRAFT_PHASE_LOADING, 0, 0, source.model, error))
    return NULL;
  model = load(&places, source, depth, progress, error);

  for (int part = 0; model != NULL && part < GRAFT_N_PARTS; part++) {
    if (graft_repository_changed(place_of(&places, part))) { /* never mix two commits */
      places_clear(&places);
      return load(&places, source, depth, progress, error);
    }
  }
  return g_steal_pointer(&model);
}

void
graft_model_free(GraftModel *model)
{
  model->family->clear(model);
  for (int part = 0; part < GRAFT_N_PARTS; part++) {
    g_clear_pointer(&model->parts[part].config, graft_config_free);
    g_clear_pointer(&model->parts[part].weights, graft_weights_free);
  }
  g_clear_pointer(&model->index, graft_config_free);
  g_clear_pointer(&model->scheduler, graft_config_free);
  g_ptr_array_unref(model->layers);
  g_free(model->objective);
  g_free(model);
}

gboolean
graft_model_has_weights(const GraftModel *model)
{
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (has_part(model, part) && model->parts[part].weights == NULL)
      return FALSE;
  return TRUE;
}

gboolean
graft_model_check_text_width(const GraftModel *model, int wanted, GError **error)
{
  return model->text.width == wanted ||
         graft_refuse(error,
                      _("“%s” makes text %d wide, but the denoiser takes %d. Use this model’s own "
                        "text encoder."),
                      model->parts[GRAFT_PART_TEXT_ENCODER].config->path, model->text.width,
                      wanted);
}

gboolean
graft_model_check_latent_channels(const GraftModel *model, int wanted, GError **error)
{
  return model->latents.channels == wanted ||
         graft_refuse(error,
                      _("“%s” has %d latent channels, but the denoiser takes %d. Use a VAE made "
                        "for this model."),
                      model->parts[GRAFT_PART_VAE].config->path, model->latents.channels, wanted);
}

void
graft_model_rest(const GraftModel *model, GraftPartKind part)
{
  if (has_part(model, part))
    graft_weights_evict(model->parts[part].weights);
}

GraftScope
graft_model_scope(const GraftModel *model, GraftPartKind part, GraftGraph *graph,
                  const GraftLora *lora)
{
  return (GraftScope){graph, model->family->parts[part].folder,
                      .weights = model->parts[part].weights, .lora = lora};
}

GraftDigest
graft_model_fingerprint(const GraftModel *model)
{
  GraftDigest fingerprint = {0};

  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (has_part(model, part))
      fingerprint = graft_weights_fingerprint(model->parts[part].weights, fingerprint);
  return fingerprint;
}

gboolean
graft_model_digest(const GraftModel *model, GraftPartKind part, GraftDigest *digest,
                   GCancellable *cancellable, GError **error)
{
  if (!has_part(model, part))
    return TRUE;

  g_autofree char *config = graft_json_to_text(model->parts[part].config->root);

  *digest = graft_digest_add_text(*digest, config);
  return graft_weights_digest(model->parts[part].weights, digest, cancellable, error);
}

static const char *
pattern_for(const GraftFamily *family, const char *layers)
{
  if (g_ascii_strcasecmp(layers, "attention") == 0)
    return family->targets.attention;
  if (g_ascii_strcasecmp(layers, "linear") == 0)
    return family->targets.linear;
  return g_ascii_strcasecmp(layers, "all") == 0 ? family->targets.all : layers;
}

GraftLora *
graft_model_new_lora(const GraftModel *model, const char *layers, int rank, double alpha,
                     GError **error)
{
  g_autoptr(GRegex) offered = g_regex_new(model->family->targets.all, 0, 0, NULL);
  g_autoptr(GRegex) chosen = g_regex_new(pattern_for(model->family, layers), 0, 0, NULL);
  g_autoptr(GraftLora) lora = graft_lora_new();
  const char *example = "";

  for (guint i = 0; i < model->layers->len; i++) {
    const GraftLayer *layer = model->layers->pdata[i];

    if (!g_regex_match(offered, layer->path, 0, NULL))
      continue;
    example = layer->path;
    if (chosen != NULL && g_regex_match(chosen, layer->path, 0, NULL))
      graft_lora_add(lora, layer, rank, (float) (alpha / rank));
  }
  if (lora->elements == 0)
    return graft_refuse_null(error,
                             _("--layers “%s” matches no layer. Use attention, linear, all, or a "
                               "regular expression for names such as “%s”."),
                             layers, example);
  return g_steal_pointer(&lora);
}
