#include "train/setup/extras.h"

#include "lora-files/bind.h"
#include "lora-files/locate.h"
#include "models/catalogue.h"
#include "train/setup/resolve.h"

static gboolean
open_lora(GraftExtras *extras, GraftLora **lora, const char *key, const char *source,
          const GraftModel *model, const GraftProgress *progress, GError **error)
{
  if (source == NULL)
    return TRUE;

  g_autofree char *path = graft_lora_locate(source, model, progress, error);
  *lora = path != NULL ? graft_lora_load(path, model, 1, error) : NULL;
  if (*lora != NULL && (*lora)->notice != NULL)
    g_ptr_array_add(extras->notices, g_strdup((*lora)->notice));
  return *lora != NULL || graft_error_set_option(error, key);
}

/* Outside its blocks, a distilled model may have further layers. */
static gboolean
has_same_layers(const GraftModel *model, const GraftModel *other)
{
  guint found = 0;

  GRAFT_FOR_EACH (const GraftLayer, layer, other->layers) {
    const GraftLayer *own = found < model->layers->len ? model->layers->pdata[found] : NULL;

    if (own != NULL && g_str_equal(own->path, layer->path) &&
        graft_shape_equal(own->shape, layer->shape))
      found++;
    else if (g_regex_match_simple(model->family->targets.linear, layer->path, 0, 0))
      return FALSE;
  }
  return found == model->layers->len;
}

/* What the options say of the trained model's sampler does not hold for this one. */
static GraftModel *
load_preview_model(const GraftOptions *options, const GraftModel *model, GraftLoadDepth depth,
                   const GraftProgress *progress, GError **error)
{
  GraftModelSource source = {options->preview_model, .overrides = options->overrides,
                             .lender = model, .storage = model->storage};

  source.overrides.prediction = GRAFT_PREDICTS_AUTO;
  source.overrides.distilled = source.overrides.zero_snr = GRAFT_TOGGLE_AUTO;

  g_autoptr(GraftModel) preview = graft_model_open(source, depth, progress, error);
  if (preview == NULL) {
    g_prefix_error(error, "--preview-model: ");
    return NULL;
  }
  if (!has_same_layers(model, preview))
    return graft_refuse_null(error,
                             _("“%s” does not have the same layers as the %s that is being "
                               "trained. Choose another --preview-model."),
                             source.model, model->title);
  return g_steal_pointer(&preview);
}

static void
resolve_sampling(GraftOptions *options, int steps, double guidance)
{
  if (options->sample_steps == GRAFT_AUTO)
    options->sample_steps = steps;
  if (options->guidance == GRAFT_AUTO)
    options->guidance = guidance;
}

static gboolean
open_preview_model(GraftExtras *extras, GraftOptions *options, const GraftModel *model,
                   GraftLoadDepth depth, const GraftProgress *progress, GError **error)
{
  gboolean samples = graft_options_can_sample(options);

  if (options->preview_model == NULL)
    return TRUE;

  /* Its defaults are saved with the run, which may generate samples once it is resumed. */
  g_autoptr(GraftModel) preview =
    load_preview_model(options, model, samples ? depth : GRAFT_LOAD_SHAPES, progress, error);
  if (preview == NULL)
    return graft_error_set_option(error, "preview-model");
  resolve_sampling(options, preview->defaults.sample_steps, preview->defaults.guidance);
  if (samples)
    extras->preview_model = g_steal_pointer(&preview);
  return TRUE;
}

gboolean
graft_extras_check_headers(const GraftExtras *extras, const GraftOptions *options,
                           const GraftModel *model, const GraftProgress *progress, GError **error)
{
  if (extras->preview_model == NULL)
    return TRUE;

  g_autoptr(GraftModel) preview =
    load_preview_model(options, model, GRAFT_LOAD_HEADERS, progress, error);
  return preview != NULL || graft_error_set_option(error, "preview-model");
}

gboolean
graft_lora_has_kohya_layout(const GraftOptions *options, const GraftModel *model)
{
  if (options->layout != GRAFT_LAYOUT_AUTO)
    return options->layout == GRAFT_LAYOUT_KOHYA;
  return model->family->lora.prefers_kohya || options->adapter == GRAFT_ADAPTER_DORA;
}

gboolean
graft_extras_open(GraftExtras *extras, GraftOptions *options, const GraftModel *model,
                  GraftLoadDepth depth, const GraftProgress *progress, GError **error)
{
  const char *preview = graft_options_can_sample(options) ? options->preview_lora : NULL;
  const GraftFewStepLora *few_step =
    graft_catalogue_find_few_step(model->family, options->preview_lora);

  if (few_step != NULL)
    resolve_sampling(options, few_step->steps, few_step->guidance);
  extras->notices = g_ptr_array_new_with_free_func(g_free);
  return open_lora(extras, &extras->training, "training-adapter", options->training_adapter, model,
                   progress, error) &&
         open_preview_model(extras, options, model, depth, progress, error) &&
         open_lora(extras, &extras->preview, "preview-lora", preview,
                   extras->preview_model != NULL ? extras->preview_model : model, progress, error);
}

void
graft_extras_clear(GraftExtras *extras)
{
  g_clear_pointer(&extras->carried, graft_lora_free);
  g_clear_pointer(&extras->training, graft_lora_free);
  g_clear_pointer(&extras->preview, graft_lora_free);
  g_clear_pointer(&extras->preview_model, graft_model_free);
  g_clear_pointer(&extras->notices, g_ptr_array_unref);
  g_clear_pointer(&extras->statistics, g_free);
}

guint64
graft_extras_size(const GraftExtras *extras)
{
  const GraftLora *all[] = {extras->carried, extras->training, extras->preview};
  guint64 bytes = 0;

  for (gsize i = 0; i < G_N_ELEMENTS(all); i++)
    bytes += all[i] != NULL ? all[i]->elements * sizeof(float) : 0;
  return bytes;
}
