/* Where training starts: from nothing, or from exactly the weight change of --init-lora. */
#include "train/extras.h"

#include "train/lora-file.h"
#include "train/run-folder.h"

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
  for (guint i = 0; i < lora->adapters->len; i++)
    if (g_str_has_prefix(((const GraftAdapter *) lora->adapters->pdata[i])->layer->path,
                         "text_encoder"))
      return TRUE;
  return FALSE;
}

static GraftLora *
start_afresh(GraftOptions *options, const GraftModel *model, GError **error)
{
  if (has_auto_layers(options))
    graft_options_set_key(options, "layers", DEFAULT_LAYERS, NULL);
  if (options->rank == GRAFT_AUTO)
    options->rank = DEFAULT_RANK;
  if (options->alpha == GRAFT_AUTO)
    options->alpha = options->rank;
  return graft_model_new_lora(model, options->layers, options->train_text_encoder, options->rank,
                              options->alpha, error);
}

/* If the file is gone, a resumed run has the same layers in its checkpoints. */
static char *
find_start(const GraftOptions *options, const GraftProgress *progress, GError **error)
{
  if (options->resume && options->output != NULL && g_path_is_absolute(options->init_lora) &&
      !g_file_test(options->init_lora, G_FILE_TEST_EXISTS)) {
    g_autoptr(GArray) steps = graft_run_list_steps(options, ".safetensors");

    if (steps->len > 0)
      return graft_run_checkpoint_path(options, g_array_index(steps, int, steps->len - 1));
  }
  return graft_lora_file_find(options->init_lora, progress, error);
}

/* The rank is the file's highest, and the alpha keeps that layer's scale. */
static gboolean
settle_rank(GraftOptions *options, const GraftLora *file, const GraftLora *offered,
            const char *path, GError **error)
{
  const GraftOption *alpha = graft_option_find("alpha", NULL);
  gint64 most = (gint64) graft_option_find("rank", NULL)->range.most, rank = 0;
  char text[G_ASCII_DTOSTR_BUF_SIZE];
  double scale = 1;

  for (guint i = 0; i < file->adapters->len; i++) {
    const GraftAdapter *adapter = file->adapters->pdata[i];

    if (graft_lora_find(offered, adapter->layer->path) != NULL && adapter->a.shape.dims[0] > rank) {
      rank = adapter->a.shape.dims[0];
      scale = adapter->scale;
    }
  }
  if (rank > most)
    return graft_refuse(error, _("“%s” has rank %d, and Graft trains up to %d. Resize the LoRA."),
                        path, (int) rank, (int) most);
  if (options->rank == GRAFT_AUTO)
    options->rank = rank > 0 ? (int) rank : DEFAULT_RANK;
  if (options->rank < rank)
    return graft_refuse(error,
                        _("“%s” has rank %d, which --rank %d cannot hold. Raise --rank, or set it "
                          "to auto."),
                        path, (int) rank, options->rank);

  g_ascii_formatd(text, sizeof text, "%.6g", scale * options->rank);
  if (options->alpha == GRAFT_AUTO && !graft_options_set(options, alpha, text, NULL, NULL))
    options->alpha = options->rank;
  return TRUE;
}

/* Ranks beyond those of @from keep their fresh values, with which they change nothing. */
static void
copy_adapter(GraftLora *lora, const GraftAdapter *to, const GraftLora *file,
             const GraftAdapter *from)
{
  gint64 rank = from->a.shape.dims[0], room = to->a.shape.dims[0];
  float ratio = from->scale == to->scale ? 1 : from->scale / to->scale;

  memcpy(lora->values + to->a.offset, file->values + from->a.offset,
         graft_shape_elements(from->a.shape) * sizeof(float));
  for (gint64 i = 0; i < graft_shape_elements(from->b.shape); i++)
    lora->values[to->b.offset + i / rank * room + i % rank] =
      ratio * file->values[from->b.offset + i];
}

static void
fill_from(GraftLora *lora, const GraftLora *file, guint64 seed)
{
  lora->values = graft_lora_initial_values(lora, seed);
  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *to = lora->adapters->pdata[i],
                       *from = graft_lora_find(file, to->layer->path);

    if (from != NULL)
      copy_adapter(lora, to, file, from);
  }
}

/* What the file has on layers that --layers never offers, or NULL. */
static GraftLora *
carry(const GraftLora *file, const GraftLora *offered)
{
  g_autoptr(GraftLora) carried = graft_lora_new();

  for (guint i = 0; i < file->adapters->len; i++) {
    const GraftAdapter *adapter = file->adapters->pdata[i];

    if (graft_lora_find(offered, adapter->layer->path) == NULL)
      graft_lora_add(carried, adapter->layer, adapter->a.shape.dims[0], adapter->scale);
  }
  if (carried->elements == 0)
    return NULL;
  fill_from(carried, file, 0);
  return g_steal_pointer(&carried);
}

typedef struct {
  guint taken, unasked, widened, fresh, skipped;
} Tally;

/* The layers of the file, and those that --layers has @chosen, if it has. */
static GraftLora *
unite(const GraftOptions *options, const GraftLora *offered, const GraftLora *file,
      const GraftLora *chosen, Tally *tally)
{
  GraftLora *lora = graft_lora_new();

  for (guint i = 0; i < offered->adapters->len; i++) {
    const GraftLayer *layer = ((const GraftAdapter *) offered->adapters->pdata[i])->layer;
    const GraftAdapter *learned = graft_lora_find(file, layer->path);
    gboolean asked = chosen != NULL && graft_lora_find(chosen, layer->path) != NULL;

    if (learned == NULL && !asked)
      continue;
    graft_lora_add(lora, layer, options->rank, (float) (options->alpha / options->rank));
    tally->taken += learned != NULL;
    tally->fresh += learned == NULL;
    tally->unasked += !has_auto_layers(options) && !asked;
    tally->widened += learned != NULL && learned->a.shape.dims[0] < options->rank;
  }
  return lora;
}

static void
explain(GraftExtras *extras, const GraftOptions *options, const char *path, Tally tally)
{
  const struct {
    guint count;
    const char *text;
  } remarks[] = {
    {tally.widened, _("Layers that grow to that rank")},
    {tally.unasked, _("Layers that are trained too, although --layers does not name them")},
    {tally.fresh, _("Layers that --layers adds")},
    {extras->carried != NULL ? extras->carried->adapters->len : 0,
     _("Layers that cannot be trained, and are kept as they are")},
    {tally.skipped, _("Layers that are left out, because the text encoder stops before them")},
  };
  GString *notice = g_string_new(NULL);

  g_string_printf(notice, _("Training starts from “%s”, at rank %d. Layers taken from it: %u."),
                  path, options->rank, tally.taken);
  for (gsize i = 0; i < G_N_ELEMENTS(remarks); i++)
    if (remarks[i].count > 0)
      g_string_append_printf(notice, " %s: %u.", remarks[i].text, remarks[i].count);
  g_ptr_array_add(extras->notices, g_string_free(notice, FALSE));
}

GraftLora *
graft_extras_start_lora(GraftExtras *extras, GraftOptions *options, const GraftModel *model,
                        const GraftProgress *progress, GError **error)
{
  if (options->init_lora == NULL)
    return start_afresh(options, model, error);

  Tally tally = {0};
  g_autofree char *path = find_start(options, progress, error);
  g_autoptr(GraftLora) file =
    path != NULL ? graft_lora_file_load(path, model, 1, &tally.skipped, error) : NULL;
  g_autoptr(GraftLora) offered =
    file != NULL ? graft_model_new_lora(model, "all", options->train_text_encoder, 1, 1, error)
                 : NULL;
  g_autoptr(GraftLora) chosen = NULL;

  if (offered == NULL || !settle_rank(options, file, offered, path, error))
    return NULL;
  const char *layers = !has_auto_layers(options)                           ? options->layers
                       : options->train_text_encoder && !adapts_text(file) ? TEXT_LAYERS
                                                                           : NULL;
  if (layers != NULL && (chosen = graft_model_new_lora(model, layers, options->train_text_encoder,
                                                       1, 1, error)) == NULL)
    return NULL;

  g_autoptr(GraftLora) lora = unite(options, offered, file, chosen, &tally);
  if (lora->elements == 0)
    return graft_refuse_null(
      error, _("“%s” has no layer that Graft can train. Choose some with --layers."), path);
  fill_from(lora, file, options->seed);
  extras->carried = carry(file, offered);
  if (!options->resume)
    explain(extras, options, path, tally);
  return g_steal_pointer(&lora);
}
