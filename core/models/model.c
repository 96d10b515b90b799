#include "models/model.h"

#include "base/array.h"
#include "base/file.h"

gboolean
graft_is_model_folder(const char *folder)
{
  for (const char *const *name = GRAFT_STRINGS(GRAFT_MODEL_INDEX_FILES); *name != NULL; name++)
    if (graft_path_exists(folder, *name))
      return TRUE;
  return FALSE;
}

GraftModel *
graft_model_new(const GraftFamily *family, GraftConfig *index, const GraftModel *lender)
{
  GraftModel *model = g_new0(GraftModel, 1);
  GraftNetwork **first[] = {&model->text_encoder, &model->vae, &model->image_encoder,
                            &model->denoiser};

  model->family = family;
  model->index = index;
  model->borrows = lender != NULL && lender->family == family;
  for (int i = 0; family->networks[i].class != NULL; i++) {
    const GraftNetwork *description = &family->networks[i];

    model->networks[i] = lender != NULL && !graft_model_owns(model, description)
                           ? lender->networks[i]
                           : graft_network_new(description);
    if (*first[description->role] == NULL)
      *first[description->role] = model->networks[i];
    else if (description->role == GRAFT_NETWORK_DENOISER)
      model->low_noise_denoiser = model->networks[i];
  }
  model->layers = g_ptr_array_new_with_free_func((GDestroyNotify) graft_layer_free);
  model->tensors = g_ptr_array_new_with_free_func((GDestroyNotify) graft_layer_free);
  return model;
}

GraftModel *
graft_model_move(GraftModel *model, const GraftFamily *family, const GraftModel *lender)
{
  GraftModel *moved = graft_model_new(family, g_steal_pointer(&model->index), lender);

  moved->scheduler_config = g_steal_pointer(&model->scheduler_config);
  moved->variant = model->variant;
  moved->variant_reason = g_steal_pointer(&model->variant_reason);
  g_assert(moved->denoiser != NULL);
  moved->denoiser->config = g_steal_pointer(&model->denoiser->config);
  moved->denoiser->weights = g_steal_pointer(&model->denoiser->weights);
  graft_model_free(model);
  return moved;
}

/* The lender may be gone, so only the family says which networks are borrowed. */
void
graft_model_free(GraftModel *model)
{
  for (int i = 0; model->networks[i] != NULL; i++)
    if (graft_model_owns(model, &model->family->networks[i]))
      graft_network_free(model->networks[i]);
  g_clear_pointer(&model->index, graft_config_free);
  g_clear_pointer(&model->scheduler_config, graft_config_free);
  g_ptr_array_unref(model->layers);
  g_ptr_array_unref(model->tensors);
  g_free(model->variant_reason);
  g_free(model->stand_in_reason);
  g_free(model->scheduler);
  g_free(model);
}

const GraftNetwork *
graft_layer_network(const GraftModel *model, const GraftLayer *layer)
{
  GRAFT_FOR_NETWORKS (network, model)
    if (g_str_has_prefix(layer->path, network->name) && layer->path[strlen(network->name)] == '.')
      return network;
  g_assert_not_reached();
}

gboolean
graft_model_takes(const GraftModel *model, guint sources)
{
  GRAFT_FOR_INPUTS (input, model)
    if (input->sources & sources)
      return TRUE;
  return FALSE;
}

int
graft_model_reference_rows(const GraftModel *model, const GraftBatchShape *shape)
{
  const GraftNetwork *encoder = model->text_encoder;
  return encoder->class->count_image_rows != NULL ? encoder->class->count_image_rows(encoder, shape)
                                                  : 0;
}

GraftShape
graft_pixel_shape(const GraftModel *model, GraftSize size, int batch)
{
  return graft_model_is_video(model)
           ? GRAFT_SHAPE(batch, graft_size_frames(size), size.height, size.width,
                         graft_pixel_channels(model))
           : GRAFT_SHAPE(batch, size.height, size.width, graft_pixel_channels(model));
}

GraftShape
graft_latent_shape(const GraftModel *model, GraftSize size, int batch)
{
  GraftSize latents = {size.width / model->latents.stride, size.height / model->latents.stride,
                       graft_latent_frames(model, size)};
  return graft_shape_with_channels(graft_pixel_shape(model, latents, batch),
                                   model->latents.channels);
}

gsize
graft_latent_count(const GraftModel *model, GraftSize size)
{
  return graft_shape_elements(graft_latent_shape(model, size, 1));
}

gint64
graft_patch_count(const GraftModel *model, GraftSize size)
{
  return (gint64) (size.width / graft_patch_side(model)) * (size.height / graft_patch_side(model)) *
         graft_latent_frames(model, size);
}

gsize
graft_reference_offset(const GraftModel *model, const GraftBatchShape *shape, int index)
{
  gsize offset = 0;

  while (index-- > 0)
    offset += graft_latent_count(model, shape->references[index]);
  return offset;
}

GraftShape
graft_input_shape(const GraftModel *model, const GraftInput *input, const GraftBatchShape *shape)
{
  gint64 batch = shape->batch, channels = model->latents.channels;

  if (input->encoder == GRAFT_NETWORK_TEXT_ENCODER)
    return GRAFT_SHAPE(batch, shape->text_capacity, model->text.width);
  if (input->encoder == GRAFT_NETWORK_IMAGE_ENCODER)
    return GRAFT_SHAPE(batch, model->image_embedding.rows, model->image_embedding.width);
  if (input->sources == GRAFT_SOURCE_REFERENCES) /* all their latents in a row */
    return GRAFT_SHAPE(batch, graft_reference_offset(model, shape, shape->n_references) / channels,
                       channels);
  return graft_latent_shape(model, shape->size, shape->batch);
}

void
graft_model_add_inputs(const GraftModel *model, GraftDenoiserInputs *in)
{
  GRAFT_FOR_INPUTS (input, model) {
    GraftShape shape = graft_input_shape(model, input, in->shape);

    if (!(input->sources & (GRAFT_SOURCE_TARGET | GRAFT_SOURCE_CAPTION)) &&
        graft_shape_elements(shape) > 0)
      graft_denoiser_add_input(in, input->port, shape);
  }
}

GraftOverrides *
graft_model_default_shift(GraftModel *model)
{
  GraftOverrides *overrides = &model->overrides;

  model->has_default_shift =
    model->defaults.shift > 0 && graft_shift_is_open(overrides) && !overrides->shifts_as_sampler;
  if (model->has_default_shift)
    overrides->shift = model->defaults.shift;
  return overrides;
}

gboolean
graft_model_use_flow(GraftModel *model, GraftSamplingShift *sampling_shift, GError **error)
{
  model->scheduler = graft_flow_new(model->scheduler_config, graft_model_default_shift(model),
                                    sampling_shift, error);
  return model->scheduler != NULL;
}

GraftTokens
graft_model_tokenize(const GraftModel *model, const char *text)
{
  if (model->family->tokenize != NULL)
    return model->family->tokenize(model, text);
  return model->text_encoder->class->tokenize(model->text_encoder, &model->text, text);
}

GraftText
graft_model_encode_text(const GraftModel *model, const GraftScope *scopes,
                        const GraftBatchShape *shape)
{
  if (model->family->encode_text != NULL)
    return model->family->encode_text(model, scopes, shape);
  return model->text_encoder->class->encode_text(scopes[0], shape);
}

/* With the channels first in a patch, the means still come before the log-variances. */
GraftTensor *
graft_model_encode_image(const GraftModel *model, GraftScope vae, GraftTensor *pixels)
{
  GraftTensor *posterior = model->vae->class->encode(vae, pixels);
  return model->latents.patched ? graft_op_patch(posterior, FALSE) : posterior;
}

GraftTensor *
graft_model_decode_image(const GraftModel *model, GraftScope vae, GraftTensor *latents)
{
  return model->vae->class->decode(vae, model->latents.patched ? graft_op_unpatch(latents, FALSE)
                                                               : latents);
}

/* Records the network at @scope. The first text encoder stands for all of them. */
static void
record_network(GraftModel *model, const GraftScope *scope, GraftDenoiserInputs *in)
{
  const GraftNetwork *network = scope->network;
  GraftGraph *graph = scope->graph;
  int side = model->image_embedding.side;

  if (network == model->text_encoder) {
    in->text = graft_model_encode_text(model, scope, in->shape);
  } else if (network->role == GRAFT_NETWORK_VAE) {
    GraftShape pixels = graft_pixel_shape(model, in->shape->size, 1);

    graft_model_encode_image(model, *scope, graft_graph_input(graph, "pixels", GRAFT_F32, pixels));
    graft_model_decode_image(model, *scope, in->latents);
  } else if (network->role == GRAFT_NETWORK_IMAGE_ENCODER) {
    network->class->encode(
      *scope, graft_graph_input(graph, "image", GRAFT_F32, GRAFT_SHAPE(1, side, side, 3)));
  } else if (network->role == GRAFT_NETWORK_DENOISER) {
    if (network->class->embed_modulations != NULL) {
      in->modulations = network->class->embed_modulations(*scope, in->shape);
      model->modulation_width = graft_channels(in->modulations);
    }
    network->class->predict(*scope, in);
  }
}

/* They start from their tensors as those are in the file, whatever else is converted. */
static void
find_whole_layers(GraftModel *model)
{
  GraftWeights *weights = model->denoiser->weights;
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
graft_model_list_layers(GraftModel *model, GraftGraph *graph, GError **error)
{
  /* With enough frames for every weight that looks back in time. */
  GraftSize size = {64, 64, graft_model_is_video(model) ? 1 + 3 * model->video.step : 0};
  GraftBatchShape shape = {1, size,
                           .n_references = graft_model_takes(model, GRAFT_SOURCE_REFERENCES),
                           .references = {size}};
  GraftDenoiserInputs in = {
    &shape,
    .latents = graft_graph_input(graph, "latents", GRAFT_F32, graft_latent_shape(model, size, 1))};
  GraftScope scopes[GRAFT_MAX_NETWORKS], *end = scopes;
  guint id = 0;

  shape.text_capacity =
    graft_text_capacity(&model->text, 1 + graft_model_reference_rows(model, &shape));
  graft_model_add_inputs(model, &in);
  GRAFT_FOR_NETWORKS (network, model) {
    gboolean is_listed = network->role == GRAFT_NETWORK_DENOISER || network->comfy_prefix != NULL;

    *end = graft_network_scope(network, graph);
    end->keeps_weights_apart = TRUE; /* so that each has its name */
    end->layers = is_listed ? model->layers : NULL;
    end++->tensors = is_listed ? model->tensors : NULL;
  }
  for (const GraftScope *scope = scopes; scope < end; scope++) {
    const GraftNetwork *network = scope->network;

    for (record_network(model, scope, &in); id < graph->tensors->len; id++) {
      const GraftTensor *tensor = graph->tensors->pdata[id];

      if (tensor->role == GRAFT_ROLE_FROZEN && network != model->stand_in) {
        model->sizes[network->role].parameters += graft_elements(tensor);
        model->sizes[network->role].bytes += graft_bytes(tensor);
      }
    }
  }
  find_whole_layers(model);
  if (!graft_graph_check(graph, error))
    return FALSE;
  GRAFT_FOR_NETWORKS (network, model)
    if (network->role == GRAFT_NETWORK_DENOISER && network->weights != NULL &&
        !graft_weights_check_all_claimed(network->weights, error))
      return FALSE;
  return TRUE;
}

gboolean
graft_model_has_weights(const GraftModel *model)
{
  GRAFT_FOR_NETWORKS (network, model)
    if (network->weights == NULL)
      return FALSE;
  return TRUE;
}

gboolean
graft_model_can_run(const GraftModel *model)
{
  GRAFT_FOR_NETWORKS (network, model)
    if (network->weights == NULL || !graft_conversion_is_done(network->conversion))
      return FALSE;
  return TRUE;
}

guint64
graft_model_conversion_bytes(const GraftModel *model)
{
  guint64 bytes = 0;

  GRAFT_FOR_NETWORKS (network, model)
    bytes += graft_model_owns(model, network) ? graft_conversion_disk_need(network->conversion) : 0;
  return bytes;
}

GraftDigest
graft_model_fingerprint(const GraftModel *model, const GraftNetwork *left_out)
{
  GraftDigest fingerprint = {0};

  GRAFT_FOR_NETWORKS (network, model)
    if (network != left_out)
      fingerprint = graft_network_fingerprint(network, fingerprint);
  return fingerprint;
}

static GraftDigest
add_config(GraftDigest digest, const GraftConfig *config)
{
  g_autofree char *text = config != NULL ? graft_json_to_text(config->root) : g_strdup("");
  return graft_digest_add_text(digest, text);
}

/* Checkpoints hold this digest. It has an empty text for a second text encoder, and for any role,
 * that the model lacks. */
GraftDigest
graft_model_digest_configs(const GraftModel *model, GraftDigest digest)
{
  GraftNetwork *const *next = model->networks;

  for (GraftNetworkRole role = 0; role < GRAFT_N_NETWORK_ROLES; role++) {
    int count = 0;

    for (; *next != NULL && (*next)->role == role; count++)
      digest = add_config(digest, (*next++)->config);
    for (; count < (role == GRAFT_NETWORK_TEXT_ENCODER ? 2 : 1); count++)
      digest = add_config(digest, NULL);
  }
  return add_config(digest, model->scheduler_config);
}

void
graft_model_describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  const GraftFamily *family = model->family;

  if (family->lora.architecture != NULL)
    graft_tensor_writer_set(file, "modelspec.architecture", "%s", family->lora.architecture);
  if (family->lora.base_version != NULL)
    graft_tensor_writer_set(file, "ss_base_model_version", "%s", family->lora.base_version);
  if (family->describe_lora != NULL)
    family->describe_lora(model, file);
}
