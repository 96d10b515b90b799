#include "models/model.h"

#include "models/policy.h"

const GraftFamily *const graft_families[] = {
  &graft_family_flux2,   &graft_family_z_image,   &graft_family_qwen_image,
  &graft_family_sdxl,    &graft_family_sd,        &graft_family_wan,
  &graft_family_wan_i2v, &graft_family_dreamzero, NULL};

static gboolean
has_part(const GraftModel *model, GraftNetworkRole part)
{
  return model->family->parts[part].folder != NULL;
}

static GraftShape
image_shape(const GraftModel *model, int batch, GraftSize size, int channels)
{
  return graft_model_is_video(model)
           ? GRAFT_SHAPE(batch, graft_size_frames(size), size.height, size.width, channels)
           : GRAFT_SHAPE(batch, size.height, size.width, channels);
}

GraftShape
graft_pixel_shape(const GraftModel *model, GraftSize size, int batch)
{
  return image_shape(model, batch, size, 3);
}

GraftShape
graft_latent_shape(const GraftModel *model, GraftSize size, int batch)
{
  GraftSize latents = {size.width / model->latents.stride, size.height / model->latents.stride,
                       graft_latent_frames(model, size)};
  return image_shape(model, batch, latents, model->latents.channels);
}

/* Of the tensors from @first on. Returns where the next part's will start. */
static guint
count_parameters(GraftPart *part, const GraftGraph *graph, guint first)
{
  for (guint id = first; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_FROZEN) {
      part->parameters += graft_elements(tensor);
      part->bytes += graft_bytes(tensor);
    }
  }
  return graph->tensors->len;
}

static void
survey_denoiser(GraftModel *model, GraftScope scope, GraftDenoiserInputs in)
{
  const GraftFamily *family = model->family;
  GraftBatchShape acting = *in.shape;

  if (family->embed_modulations != NULL) {
    in.modulations = family->embed_modulations(model, scope, in.shape);
    model->modulation_width = graft_channels(in.modulations);
  }
  if (graft_model_acts(model)) {
    acting.pass = GRAFT_ROLLOUT_ACT;
    in.shape = &acting;
    graft_add_motion_inputs(model, &in);
    family->policy->predict(model, scope, &in);
  } else {
    family->predict(model, scope, &in);
  }
}

/* They start from their tensors as those are in the file, whatever else is converted. */
static void
find_whole_layers(GraftModel *model)
{
  GraftWeights *weights = model->parts[GRAFT_NETWORK_DENOISER].weights;
  const char *pattern = model->family->targets.whole;

  for (guint i = 0; pattern != NULL && i < model->layers->len; i++) {
    GraftLayer *layer = model->layers->pdata[i];
    const char *within = strchr(layer->path, '.') + 1;

    layer->is_whole = g_regex_match_simple(pattern, layer->path, 0, 0);
    if (layer->is_whole && weights != NULL) {
      g_autofree char *bias = g_strconcat(within, ".bias", NULL);

      layer->bias = graft_weights_claim(weights, bias, GRAFT_SHAPE(layer->shape.dims[0]), NULL);
    }
  }
}

gboolean
graft_model_list_layers(GraftModel *model, GError **error)
{
  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  GraftScope scopes[GRAFT_N_PARTS];
  const GraftFamily *family = model->family;
  GraftWeights *denoiser = model->parts[GRAFT_NETWORK_DENOISER].weights;

  for (int part = 0; part < GRAFT_N_PARTS; part++) {
    scopes[part] = graft_model_scope(model, part, graph, NULL);
    if (part == GRAFT_NETWORK_DENOISER || model->comfy_prefixes[part] != NULL) {
      scopes[part].layers = model->layers;
      scopes[part].tensors = model->tensors;
    }
  }

  /* With enough frames for every weight that looks back in time. */
  GraftBatchShape shape = {1,
                           {64, 64, graft_model_is_video(model) ? 1 + 3 * model->video.step : 0},
                           .text_capacity = model->text.step};
  GraftDenoiserInputs in = {
    &shape,
    graft_graph_input(graph, "latents", GRAFT_F32, graft_latent_shape(model, shape.size, 1)),
    .text = family->encode_text(model, scopes, shape.text_capacity)};
  guint first = count_parameters(&model->parts[GRAFT_NETWORK_TEXT_ENCODER], graph, 0);
  family->encode_image(
    model, scopes[GRAFT_NETWORK_VAE],
    graft_graph_input(graph, "pixels", GRAFT_F32, graft_pixel_shape(model, shape.size, 1)));
  family->decode_image(model, scopes[GRAFT_NETWORK_VAE], in.latents);
  first = count_parameters(&model->parts[GRAFT_NETWORK_VAE], graph, first);
  if (graft_model_has_first_frame(model)) {
    GraftShape view = GRAFT_SHAPE(1, model->first_frame.side, model->first_frame.side, 3);

    in.first_frame.latents = in.latents;
    in.first_frame.rows =
      family->encode_first_frame(model, scopes[GRAFT_NETWORK_IMAGE_ENCODER],
                                 graft_graph_input(graph, "view", GRAFT_F32, view));
    first = count_parameters(&model->parts[GRAFT_NETWORK_IMAGE_ENCODER], graph, first);
  }
  survey_denoiser(model, scopes[GRAFT_NETWORK_DENOISER], in);
  find_whole_layers(model);
  count_parameters(&model->parts[GRAFT_NETWORK_DENOISER], graph, first);
  return graft_graph_check(graph, error) &&
         (denoiser == NULL || graft_weights_check_all_claimed(denoiser, error));
}

void
graft_part_clear(GraftPart *part)
{
  g_clear_pointer(&part->conversion, graft_conversion_free);
  g_clear_pointer(&part->weights, graft_weights_free);
  g_clear_pointer(&part->config, graft_config_free);
}

void
graft_model_free(GraftModel *model)
{
  model->family->clear(model);
  for (int part = model->borrows ? GRAFT_NETWORK_DENOISER : 0; part < GRAFT_N_PARTS; part++)
    graft_part_clear(&model->parts[part]);
  g_clear_pointer(&model->index, graft_config_free);
  g_clear_pointer(&model->scheduler, graft_config_free);
  g_ptr_array_unref(model->layers);
  g_ptr_array_unref(model->tensors);
  g_free(model->variant_reason);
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
graft_model_can_run(const GraftModel *model)
{
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (model->parts[part].conversion != NULL &&
        !graft_conversion_is_done(model->parts[part].conversion))
      return FALSE;
  return graft_model_has_weights(model);
}

guint64
graft_model_conversion_bytes(const GraftModel *model)
{
  guint64 bytes = 0;

  for (int part = model->borrows ? GRAFT_NETWORK_DENOISER : 0; part < GRAFT_N_PARTS; part++)
    if (model->parts[part].conversion != NULL)
      bytes += graft_conversion_disk_need(model->parts[part].conversion);
  return bytes;
}

gboolean
graft_model_check_text_width(const GraftModel *model, int wanted, GError **error)
{
  return model->text.width == wanted ||
         graft_refuse(error,
                      _("“%s” makes text %d wide, but the denoiser takes %d. Use this model’s own "
                        "text encoder."),
                      model->parts[GRAFT_NETWORK_TEXT_ENCODER].config->path, model->text.width,
                      wanted);
}

gboolean
graft_model_check_latent_channels(const GraftModel *model, int wanted, GError **error)
{
  return model->latents.channels == wanted ||
         graft_refuse(error,
                      _("“%s” has %d latent channels, but the denoiser takes %d. Use a VAE made "
                        "for this model."),
                      model->parts[GRAFT_NETWORK_VAE].config->path, model->latents.channels,
                      wanted);
}

void
graft_model_rest(const GraftModel *model, GraftNetworkRole part)
{
  if (has_part(model, part))
    graft_weights_evict(model->parts[part].weights);
  if (model->parts[part].conversion != NULL)
    graft_conversion_evict(model->parts[part].conversion);
}

GraftScope
graft_model_scope(const GraftModel *model, GraftNetworkRole part, GraftGraph *graph,
                  const GraftLora *lora)
{
  return (GraftScope){
    graph,        model->family->parts[part].folder, .weights = model->parts[part].weights,
    .lora = lora, .assumed = model->published[part], .conversion = model->parts[part].conversion};
}

static GraftDigest
add_storage(const GraftPart *part, GraftDigest before)
{
  return part->conversion != NULL ? graft_conversion_digest(part->conversion, before) : before;
}

GraftDigest
graft_model_fingerprint(const GraftModel *model)
{
  GraftDigest fingerprint = {0};

  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (has_part(model, part))
      fingerprint = graft_weights_fingerprint(model->parts[part].weights,
                                              add_storage(&model->parts[part], fingerprint));
  return fingerprint;
}

gboolean
graft_model_digest(const GraftModel *model, GraftNetworkRole part, GraftDigest *digest,
                   GCancellable *cancellable, GError **error)
{
  if (!has_part(model, part))
    return TRUE;

  g_autofree char *config = graft_json_to_text(model->parts[part].config->root);

  *digest = add_storage(&model->parts[part], graft_digest_add_text(*digest, config));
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

/* Adds those of CLIP's layers that @pattern matches, and says whether there were any. */
static gboolean
add_text_layers(GraftLora *lora, const GraftModel *model, const char *pattern, int rank,
                double alpha)
{
  g_autoptr(GRegex) offered = g_regex_new("^text_encoder.*\\.encoder\\.layers\\.", 0, 0, NULL);
  g_autoptr(GRegex) chosen = g_regex_new(pattern, 0, 0, NULL);

  for (guint i = 0; chosen != NULL && i < model->layers->len; i++) {
    const GraftLayer *layer = model->layers->pdata[i];

    if (g_regex_match(offered, layer->path, 0, NULL) && g_regex_match(chosen, layer->path, 0, NULL))
      graft_lora_add(lora, layer, rank, (float) (alpha / rank));
  }
  return lora->elements > 0;
}

GraftLora *
graft_model_new_lora(const GraftModel *model, const char *layers, gboolean with_text, int rank,
                     double alpha, GError **error)
{
  g_autoptr(GRegex) offered = g_regex_new(model->family->targets.all, 0, 0, NULL);
  g_autoptr(GRegex) chosen = g_regex_new(pattern_for(model->family, layers), 0, 0, NULL);
  g_autoptr(GraftLora) lora = graft_lora_new();
  const char *pattern = pattern_for(model->family, layers), *example = "";
  gboolean is_wide =
    pattern == model->family->targets.linear || pattern == model->family->targets.all;
  gboolean matches_text =
    with_text && add_text_layers(lora, model, is_wide ? "" : pattern, rank, alpha);

  if (with_text && !matches_text)
    add_text_layers(lora, model, "\\.self_attn\\.", rank, alpha);

  gint64 unasked = matches_text ? 0 : lora->elements;

  for (guint i = 0; i < model->layers->len; i++) {
    const GraftLayer *layer = model->layers->pdata[i];

    if (!g_regex_match(offered, layer->path, 0, NULL))
      continue;
    example = layer->path;
    if (chosen != NULL && g_regex_match(chosen, layer->path, 0, NULL))
      graft_lora_add(lora, layer, rank, (float) (alpha / rank));
  }
  if (lora->elements == unasked)
    return graft_refuse_null(
      error,
      _("--layers “%s” matches no layer that can be trained. Use attention, linear, all, or a "
        "regular expression for names such as “%s”."),
      layers, example);
  for (guint i = 0; i < model->layers->len; i++)
    if (((const GraftLayer *) model->layers->pdata[i])->is_whole)
      graft_lora_add(lora, model->layers->pdata[i], 0, 1);
  return g_steal_pointer(&lora);
}
