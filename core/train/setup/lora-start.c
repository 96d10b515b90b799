/* Where training starts: from scratch, or from exactly the weight change of --init-lora. */
#include "train/setup/extras.h"

#include "lora-files/bind.h"
#include "lora-files/locate.h"
#include "lora-files/native-layout.h"
#include "models/experts.h"
#include "models/target-layers.h"
#include "nn/dora-norms.h"
#include "runs/run-folder.h"
#include "train/setup/setup.h"

#define DEFAULT_RANK 16
#define DEFAULT_LAYERS "attention"
#define TEXT_LAYERS "^text_encoder.*\\.self_attn\\."

static gboolean
has_auto_layers(const GraftOptions *options)
{
  return g_ascii_strcasecmp(options->layers, "auto") == 0;
}

static gboolean
adapts_text(const GraftLora *lora)
{
  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters)
    if (g_str_has_prefix(adapter->layer->path, "text_encoder"))
      return TRUE;
  return FALSE;
}

static gboolean
has_own_rank(const GraftOptions *options, const GraftLayer *layer)
{
  return graft_layer_has_window(layer) && options->conv_rank != GRAFT_AUTO;
}

/* A layer that is @learned as part of a LoKr keeps its shapes, and one of a DoRA its axis. */
static GraftAdapterSpec
choose_spec(const GraftOptions *options, const GraftLayer *layer, const GraftAdapter *learned)
{
  int rank = has_own_rank(options, layer) ? options->conv_rank : options->rank;
  float scale = (float) (graft_layer_has_window(layer) && options->conv_alpha != GRAFT_AUTO
                           ? options->conv_alpha / rank
                           : options->alpha / options->rank);

  if (options->adapter != GRAFT_ADAPTER_LOKR && learned != NULL && graft_has_gains(learned))
    return (GraftAdapterSpec){rank, scale, .has_gains = TRUE};
  if (options->adapter != GRAFT_ADAPTER_LOKR)
    return (GraftAdapterSpec){rank, scale,
                              .has_magnitudes = options->adapter == GRAFT_ADAPTER_DORA};
  if (learned == NULL)
    return graft_lokr_spec(layer, rank, scale, options->lokr_factor);

  GraftAdapterSpec spec = graft_adapter_spec(learned);
  spec.scale = spec.rank > 0 ? scale : 1;
  return spec;
}

static GraftLora *
start_from_scratch(GraftOptions *options, const GraftModel *model, gboolean has_references,
                   GError **error)
{
  if (has_auto_layers(options))
    graft_options_set_key(options, "layers", DEFAULT_LAYERS, NULL);
  if (options->rank == GRAFT_AUTO)
    options->rank = DEFAULT_RANK;
  if (options->alpha == GRAFT_AUTO)
    options->alpha = options->rank;

  GraftLayerChoice choice = {options->layers, options->train_text_encoder, !has_references};
  g_autoptr(GraftLora) chosen = graft_model_new_lora(model, choice, 1, 1, error);
  if (chosen == NULL)
    return NULL;

  GraftLora *lora = graft_lora_new();
  GRAFT_FOR_EACH (const GraftAdapter, adapter, chosen->adapters)
    graft_lora_add(lora, adapter->layer, choose_spec(options, adapter->layer, NULL));
  return lora;
}

/* If the file is gone, a resumed run has the same layers in its checkpoints. */
static char *
find_start(const GraftOptions *options, const GraftModel *model, const GraftProgress *progress,
           GError **error)
{
  if (options->resume && options->output != NULL && g_path_is_absolute(options->init_lora) &&
      !g_file_test(options->init_lora, G_FILE_TEST_EXISTS)) {
    g_autoptr(GArray) steps = graft_run_list_steps(options, ".safetensors");

    if (steps->len > 0)
      return graft_run_checkpoint_path(options, g_array_index(steps, int, steps->len - 1));
  }
  return graft_lora_locate(options->init_lora, model, progress, error);
}

/* A DoRA or a LoKr stays what it is. A LoRA can also become a DoRA. */
static gboolean
resolve_kind(GraftOptions *options, const GraftLora *file, const char *path, GError **error)
{
  const GraftOption *option = graft_option_find("adapter", NULL);
  gboolean has_lokr = FALSE;

  GRAFT_FOR_EACH (const GraftAdapter, adapter, file->adapters)
    has_lokr |= graft_is_lokr(adapter);
  if (has_lokr && file->has_magnitudes)
    return graft_refuse_option(
      error, "init-lora",
      _("“%s” has both LoKr and DoRA layers. Start from a file that has only one of the two."),
      path);

  int kind = has_lokr                                  ? GRAFT_ADAPTER_LOKR
             : file->has_magnitudes || file->has_gains ? GRAFT_ADAPTER_DORA
                                                       : GRAFT_ADAPTER_LORA;
  if (options->adapter == GRAFT_ADAPTER_LORA)
    options->adapter = kind;
  return has_lokr == (options->adapter == GRAFT_ADAPTER_LOKR) ||
         graft_refuse_option(error, "adapter",
                             _("“%s” cannot be trained further as --adapter %s. Set --adapter %s."),
                             path, option->choices[options->adapter], option->choices[kind]);
}

/* The rank is the file's highest, and the alpha keeps that layer's scale. */
static gboolean
resolve_rank(GraftOptions *options, const GraftLora *file, const GraftLora *offered,
             const char *path, GError **error)
{
  const GraftOption *alpha = graft_option_find("alpha", NULL);
  gint64 most = (gint64) graft_option_find("rank", NULL)->range.most, rank = 0;
  char text[G_ASCII_DTOSTR_BUF_SIZE];
  double scale = 1;

  GRAFT_FOR_EACH (const GraftAdapter, adapter, file->adapters) {
    gint64 own = graft_adapter_rank(adapter);

    if (graft_lora_find(offered, adapter->layer->path) == NULL)
      continue;
    if (has_own_rank(options, adapter->layer) && own > options->conv_rank)
      return graft_refuse_option(
        error, "conv-rank",
        _("“%s” has convolutions of rank %d, which --conv-rank %d cannot hold. "
          "Raise --conv-rank, or set it to auto."),
        path, (int) own, options->conv_rank);
    if (!has_own_rank(options, adapter->layer) && own > rank) {
      rank = own;
      scale = adapter->scale;
    }
  }
  if (rank > most)
    return graft_refuse_option(error, "init-lora",
                               _("“%s” has rank %d, and Graft trains up to %d. Resize the LoRA."),
                               path, (int) rank, (int) most);
  if (options->rank == GRAFT_AUTO)
    options->rank = rank > 0 ? (int) rank : DEFAULT_RANK;
  if (options->rank < rank)
    return graft_refuse_option(
      error, "rank",
      _("“%s” has rank %d, which --rank %d cannot hold. Raise --rank, or set it "
        "to auto."),
      path, (int) rank, options->rank);

  g_ascii_formatd(text, sizeof text, "%.6g", scale * options->rank);
  if (options->alpha == GRAFT_AUTO && !graft_options_set(options, alpha, text, NULL, NULL))
    options->alpha = options->rank;
  return TRUE;
}

static void
copy_factor(GraftLora *lora, GraftFactor to, const GraftLora *file, GraftFactor from)
{
  memcpy(lora->values + to.offset, file->values + from.offset,
         graft_factor_count(from) * sizeof(float));
}

/* Ranks beyond those of @from keep their fresh values, with which they change nothing. */
static void
copy_adapter(GraftLora *lora, GraftAdapter *to, const GraftLora *file, const GraftAdapter *from)
{
  gint64 rank = from->a.shape.dims[0], room = to->a.shape.dims[0];
  float ratio = from->scale == to->scale ? 1 : from->scale / to->scale;

  copy_factor(lora, to->a, file, from->a);
  for (gint64 i = 0; i < graft_factor_count(from->b); i++)
    lora->values[to->b.offset + i / rank * room + i % rank] =
      (graft_is_lokr(from) ? 1 : ratio) * file->values[from->b.offset + i];
  for (gint64 i = 0; i < graft_factor_count(from->kronecker); i++)
    lora->values[to->kronecker.offset + i] = ratio * file->values[from->kronecker.offset + i];
  copy_factor(lora, to->magnitudes, file, from->magnitudes);
  copy_factor(lora, to->gains, file, from->gains);
  copy_factor(lora, to->bias, file, from->bias);
  if (graft_is_dora(from))
    to->initial_norm = from->norm;
}

static void
fill_from(GraftLora *lora, const GraftLora *file, guint64 seed)
{
  lora->values = graft_lora_initial_values(lora, seed);
  GRAFT_FOR_EACH (GraftAdapter, to, lora->adapters) {
    const GraftAdapter *from = graft_lora_find(file, to->layer->path);

    if (from != NULL)
      copy_adapter(lora, to, file, from);
  }
}

/* What the file has on layers that --layers never offers, or NULL. It takes the form that it will
 * have in the run's files, so that a run which resumes from one of those has the same values. */
static GraftLora *
carry(const GraftLora *file, const GraftLora *offered, gboolean kohya)
{
  g_autoptr(GraftLora) carried = graft_lora_new();

  GRAFT_FOR_EACH (const GraftAdapter, adapter, file->adapters) {
    GraftAdapterSpec spec = graft_adapter_spec(adapter);

    spec.scale = kohya ? spec.scale : 1;
    if (graft_lora_find(offered, adapter->layer->path) == NULL)
      graft_lora_add(carried, adapter->layer, spec)->norm = adapter->norm;
  }
  if (carried->elements == 0)
    return NULL;
  fill_from(carried, file, 0);
  graft_lora_set_dora_norm(carried, kohya ? GRAFT_DORA_BASE : GRAFT_DORA_ADAPTED);
  return g_steal_pointer(&carried);
}

/* Whether the run's files can hold all that is in @file. */
static gboolean
check_layout(const GraftOptions *options, const GraftModel *model, const GraftLora *file,
             const char *path, GError **error)
{
  if (file->has_gains && options->layout == GRAFT_LAYOUT_DIFFUSERS)
    return graft_refuse_option(
      error, "layout",
      _("“%s” is a DoRA with a magnitude for each input, which diffusers’ layout "
        "cannot hold. Set --layout to auto."),
      path);
  GRAFT_FOR_EACH (const GraftAdapter, adapter, file->adapters)
    if (graft_has_native_layout(model) && graft_is_difference(adapter))
      return graft_refuse_option(
        error, "init-lora",
        _("“%s” changes biases or norms, which the LoRAs of %s cannot hold. "
          "Start from a plain LoRA."),
        path, model->title);
  return TRUE;
}

typedef struct {
  guint taken, unasked, widened, fresh, skipped;
} LayerCounts;

/* Whether @layer is in an expert that @file leaves alone, and the file has it in the other. */
static gboolean
mirrors(const GraftModel *model, const GraftLora *file, const GraftLayer *layer)
{
  const GraftNetwork *network = graft_layer_network(model, layer);
  gboolean found = FALSE;

  if (graft_model_count_experts(model) == 1 || network->role != GRAFT_NETWORK_DENOISER)
    return FALSE;
  GRAFT_FOR_EACH (const GraftAdapter, adapter, file->adapters) {
    if (graft_layer_network(model, adapter->layer) == network)
      return FALSE;
    found |= g_str_equal(strchr(adapter->layer->path, '.'), strchr(layer->path, '.'));
  }
  return found;
}

/* The layers of the file, and those that --layers has @chosen, if it has. */
static GraftLora *
join_layers(const GraftOptions *options, const GraftModel *model, const GraftLora *offered,
            const GraftLora *file, const GraftLora *chosen, LayerCounts *counts)
{
  GraftLora *lora = graft_lora_new();

  GRAFT_FOR_EACH (const GraftAdapter, offer, offered->adapters) {
    const GraftLayer *layer = offer->layer;
    const GraftAdapter *learned = graft_lora_find(file, layer->path);
    gboolean asked =
      chosen != NULL ? graft_lora_find(chosen, layer->path) != NULL : mirrors(model, file, layer);

    if ((learned == NULL && !asked && !layer->is_whole) ||
        (learned != NULL && learned->layer != layer))
      continue;

    const GraftAdapter *adapter = graft_lora_add(lora, layer, choose_spec(options, layer, learned));
    counts->taken += learned != NULL;
    counts->fresh += learned == NULL;
    counts->unasked += !has_auto_layers(options) && !asked && !layer->is_whole;
    counts->widened += learned != NULL && graft_adapter_rank(learned) < graft_adapter_rank(adapter);
  }
  return lora;
}

static void
explain(GraftExtras *extras, const GraftOptions *options, const char *path, LayerCounts counts)
{
  const struct {
    guint count;
    const char *text;
  } remarks[] = {
    {counts.widened, _("Layers that grow to that rank")},
    {counts.unasked, _("Layers that are trained too, although --layers does not name them")},
    {counts.fresh, _("Layers that start afresh")},
    {extras->carried != NULL ? extras->carried->adapters->len : 0,
     _("Layers that cannot be trained, and are kept as they are")},
    {counts.skipped, _("Layers that are left out, because the text encoder stops before them")},
  };
  GString *notice = g_string_new(NULL);

  g_string_printf(notice, _("Training starts from “%s”, at rank %d. Layers taken from it: %u."),
                  path, options->rank, counts.taken);
  for (gsize i = 0; i < G_N_ELEMENTS(remarks); i++)
    if (remarks[i].count > 0)
      g_string_append_printf(notice, " %s: %u.", remarks[i].text, remarks[i].count);
  g_ptr_array_add(extras->notices, g_string_free(notice, FALSE));
}

static GraftLora *
start_from_file(GraftExtras *extras, GraftOptions *options, const GraftModel *model,
                gboolean has_references, const GraftProgress *progress, GError **error)
{
  LayerCounts counts = {0};
  GraftLayerChoice choice = {"all", .with_text = options->train_text_encoder};
  g_autofree char *path = find_start(options, model, progress, error);
  g_autoptr(GraftLoraFile) stored = path != NULL ? graft_lora_file_read(path, error) : NULL;
  g_autoptr(GraftLora) file =
    stored != NULL ? graft_lora_bind(stored, model, 1, &counts.skipped, error) : NULL;
  g_autoptr(GraftLora) offered =
    file != NULL ? graft_model_new_lora(model, choice, 1, 1, error) : NULL;
  g_autoptr(GraftLora) chosen = NULL;

  if (offered == NULL || !resolve_kind(options, file, path, error) ||
      !check_layout(options, model, file, path, error) ||
      !resolve_rank(options, file, offered, path, error))
    return NULL;
  choice.without_references = !has_references;
  choice.layers = !has_auto_layers(options)                           ? options->layers
                  : options->train_text_encoder && !adapts_text(file) ? TEXT_LAYERS
                                                                      : NULL;
  if (choice.layers != NULL &&
      (chosen = graft_model_new_lora(model, choice, 1, 1, error)) == NULL) {
    graft_error_set_option(error, "layers");
    return NULL;
  }

  g_autoptr(GraftLora) lora = join_layers(options, model, offered, file, chosen, &counts);
  if (lora->elements == 0)
    return graft_refuse_null(
      error,
      adapts_text(file) && !options->train_text_encoder && graft_model_can_train_text(model)
        ? _("“%s” changes only the text encoder. To train that further, set --train-text-encoder "
            "on. To keep it and train the denoiser, choose layers with --layers.")
        : _("“%s” has no layer that Graft can train. Choose some with --layers."),
      path);
  fill_from(lora, file, options->seed);
  extras->carried = carry(file, offered, graft_lora_has_kohya_layout(options, model));
  if (!options->resume)
    explain(extras, options, path, counts);
  if (!options->resume && file->notice != NULL)
    g_ptr_array_add(extras->notices, g_strdup(file->notice));
  extras->statistics = g_strdup(graft_lora_file_get(stored, GRAFT_STATISTICS_KEY));
  return g_steal_pointer(&lora);
}

GraftLora *
graft_extras_start_lora(GraftExtras *extras, GraftOptions *options, const GraftModel *model,
                        gboolean has_references, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftLora) lora =
    options->init_lora != NULL
      ? start_from_file(extras, options, model, has_references, progress, error)
      : start_from_scratch(options, model, has_references, error);

  if (lora == NULL) {
    graft_error_set_option(error, options->init_lora != NULL ? "init-lora" : "layers");
    return NULL;
  }
  if (graft_has_native_layout(model) &&
      (options->adapter != GRAFT_ADAPTER_LORA || options->layout != GRAFT_LAYOUT_AUTO)) {
    (void) graft_refuse_option(
      error, options->adapter != GRAFT_ADAPTER_LORA ? "adapter" : "layout",
      _("%s loads only plain LoRAs, in a layout of its own. Leave out --adapter and --layout."),
      model->title);
    return NULL;
  }
  graft_lora_set_optimizer(lora, options->optimizer, options->ema > 0);
  lora->dropout = (float) options->dropout;
  lora->seed = options->seed;
  return g_steal_pointer(&lora);
}
