#include "runtime/pipeline.h"

#include "lora-files/key-names.h"
#include "runtime/dora-magnitudes.h"

#include <math.h>

gsize
graft_latent_count(const GraftModel *model, GraftSize size)
{
  return graft_shape_elements(graft_latent_shape(model, size, 1));
}

gsize
graft_text_count(const GraftModel *model, int rows)
{
  return model->text.pooled_width + (gsize) rows * model->text.width;
}

gsize
graft_first_frame_count(const GraftModel *model, GraftSize size)
{
  return graft_model_has_first_frame(model)
           ? graft_latent_count(model, size) +
               (gsize) model->first_frame.rows * model->first_frame.width
           : 0;
}

gint64
graft_patch_count(const GraftModel *model, GraftSize size)
{
  return (gint64) (size.width / model->latents.multiple) * (size.height / model->latents.multiple) *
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

static guint
hash_work(const void *key)
{
  return (guint) graft_digest(key, sizeof(GraftWork)).low;
}

static gboolean
same_work(const void *a, const void *b)
{
  return memcmp(a, b, sizeof(GraftWork)) == 0;
}

static GHashTable *
new_plans(void)
{
  return g_hash_table_new_full(hash_work, same_work, g_free, (GDestroyNotify) graft_plan_free);
}

GraftPipeline *
graft_pipeline_new(const GraftModel *model, const GraftDevice *device, GraftLora *lora,
                   GraftPlanSettings settings)
{
  GraftPipeline pipeline = {model, device, lora, settings,
                            .engine =
                              graft_engine_new(device->backend, lora != NULL ? lora->elements : 0)};

  pipeline.plans = new_plans();
  pipeline.guard = graft_mapping_guard_new();
  pipeline.reader = model;
  pipeline.keeps_weights_apart = graft_lora_suits_no_stack(lora);
  return g_memdup2(&pipeline, sizeof pipeline);
}

GraftPipeline *
graft_pipeline_new_view(const GraftPipeline *pipeline, const GraftModel *model,
                        GraftFrozenLoras frozen)
{
  GraftPipeline *view = g_memdup2(pipeline, sizeof *pipeline);

  view->model = model;
  view->plans = new_plans();
  view->frozen = frozen;
  view->is_view = TRUE;
  return view;
}

void
graft_pipeline_free(GraftPipeline *pipeline)
{
  if (!pipeline->is_view) {
    graft_engine_free(pipeline->engine);
    graft_mapping_guard_free(pipeline->guard);
  }
  g_hash_table_unref(pipeline->plans);
  for (gsize i = 0; i < G_N_ELEMENTS(pipeline->modulation_cache.pages); i++)
    g_free(pipeline->modulation_cache.pages[i].rows);
  g_free(pipeline);
}

static int
stage_of(const GraftPipeline *pipeline, GraftWorkKind kind)
{
  if (kind == GRAFT_WORK_ENCODE_TEXT)
    return GRAFT_STAGE_TEXT;
  if (graft_work_is_for_images(kind))
    return GRAFT_STAGE_IMAGES;
  if (kind == GRAFT_WORK_MODULATIONS)
    return GRAFT_STAGE_MODULATION_CACHE;
  return pipeline->model != pipeline->reader ? GRAFT_STAGE_PREVIEW : GRAFT_STAGE_DENOISER;
}

void
graft_pipeline_forget(GraftPipeline *pipeline, GraftWorkKind kind)
{
  GHashTableIter iter;
  gpointer work, plan;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, &work, &plan)) {
    if (((const GraftWork *) work)->kind == kind) {
      graft_engine_dismiss(pipeline->engine, plan);
      g_hash_table_iter_remove(&iter);
    }
  }
}

const GraftPlan *
graft_pipeline_plan(GraftPipeline *pipeline, GraftWork work, GError **error)
{
  GraftPlan *plan = g_hash_table_lookup(pipeline->plans, &work);

  if (plan != NULL)
    return plan;
  plan = graft_plan_new(graft_pipeline_record(pipeline, work), pipeline->device->backend,
                        pipeline->settings, error);
  if (plan == NULL)
    return NULL;
  g_hash_table_insert(pipeline->plans, g_memdup2(&work, sizeof work), plan);
  /* Recordings take memory, and long prompts are rare. */
  gboolean repeats = work.kind == GRAFT_WORK_TRAIN ||
                     (work.kind == GRAFT_WORK_PREDICT &&
                      work.shape.text_capacity <=
                        graft_text_room(&pipeline->model->text, 2 * pipeline->model->text.step));
  graft_engine_admit(pipeline->engine, (GraftEntry){plan, stage_of(pipeline, work.kind), repeats});
  if (work.kind == GRAFT_WORK_UPDATE && pipeline->lora->has_magnitudes &&
      graft_pipeline_plan(pipeline, (GraftWork){.kind = GRAFT_WORK_DORA_NORMS}, error) == NULL)
    return NULL;
  return plan;
}

gboolean
graft_pipeline_plan_modulation_cache(GraftPipeline *pipeline, GError **error)
{
  if (pipeline->model->family->embed_modulations == NULL)
    return TRUE;

  g_autoptr(GraftGraph) graph = graft_pipeline_record(pipeline, graft_modulation_work());
  pipeline->modulation_cache.is_used = !graft_graph_find_port(graph, "adaptations")->needs_gradient;
  return !pipeline->modulation_cache.is_used ||
         graft_pipeline_plan(pipeline, graft_modulation_work(), error) != NULL;
}

static void
write_parameters(GraftPipeline *pipeline)
{
  const GraftLora *lora = pipeline->lora;

  graft_engine_write_slot(pipeline->engine, GRAFT_SLOT_MASTERS, lora->values);
  if (graft_lora_result_slot(lora) == GRAFT_SLOT_AVERAGE)
    graft_engine_write_slot(pipeline->engine, GRAFT_SLOT_AVERAGE, lora->values);
}

static gboolean
fill_parameters(GraftPipeline *pipeline, GCancellable *cancellable, GError **error)
{
  GraftLora *lora = pipeline->lora;

  if (lora->values == NULL)
    lora->values = graft_lora_initial_values(lora, lora->seed);
  write_parameters(pipeline);
  if (lora->optimizer == NULL || !lora->has_magnitudes)
    return TRUE;
  if (!graft_magnitudes_start(pipeline, lora->values, cancellable, error))
    return FALSE;
  write_parameters(pipeline);
  return TRUE;
}

gboolean
graft_pipeline_check_model(const GraftPipeline *pipeline, GError **error)
{
  const char *path = graft_mapping_guard_find_changed(pipeline->guard);

  return path == NULL ||
         graft_fail(error,
                    _("“%s” was changed, or its disk went away, while the model was in use. Put "
                      "the file back as it was."),
                    path);
}

gboolean
graft_pipeline_start(GraftPipeline *pipeline, const GraftProgress *progress, GError **error)
{
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    if (pipeline->model->parts[part].weights != NULL)
      graft_weights_guard(pipeline->model->parts[part].weights, pipeline->guard);
  if (!graft_engine_start(pipeline->engine, pipeline->offload, progress, error) ||
      (pipeline->lora != NULL &&
       !fill_parameters(pipeline, graft_progress_cancellable(progress), error)))
    return FALSE;
  if (pipeline->device->backend->map == NULL) { /* the device has its own copy now */
    graft_model_rest(pipeline->model, GRAFT_NETWORK_DENOISER);
    graft_pipeline_rest_encoders(pipeline);
  }
  return TRUE;
}

gboolean
graft_pipeline_submit(GraftPipeline *pipeline, GraftWorkKind kind,
                      const GraftConditions *conditions, const GraftPort *ports,
                      GCancellable *cancellable, GError **error)
{
  const GraftPlan *plan =
    graft_pipeline_plan(pipeline, (GraftWork){kind, conditions->shape}, error);
  g_autoptr(GArray) all = g_array_new(TRUE, TRUE, sizeof(GraftPort));
  g_autoptr(GPtrArray) derived = g_ptr_array_new_with_free_func(g_free);

  if (plan == NULL)
    return FALSE;
  while (ports->name != NULL)
    g_array_append_vals(all, ports++, 1);
  for (guint id = 0; id < plan->graph->tensors->len; id++) {
    const GraftTensor *tensor = plan->graph->tensors->pdata[id];

    if (tensor->fill != NULL) {
      void *values = g_malloc(graft_bytes(tensor));

      graft_fill_derived(tensor,
                         kind == GRAFT_WORK_ENCODE_TEXT ? pipeline->reader : pipeline->model,
                         conditions, values);
      g_ptr_array_add(derived, values);
      g_array_append_vals(all, &(GraftPort){tensor->port, .input = values}, 1);
    }
  }
  return graft_engine_submit(pipeline->engine, plan, &g_array_index(all, GraftPort, 0), cancellable,
                             error);
}

gboolean
graft_pipeline_run(GraftPipeline *pipeline, GraftWorkKind kind, const GraftConditions *conditions,
                   const GraftPort *ports, GCancellable *cancellable, GError **error)
{
  return graft_pipeline_submit(pipeline, kind, conditions, ports, cancellable, error) &&
         graft_engine_wait(pipeline->engine, error) && graft_pipeline_check_model(pipeline, error);
}

gboolean
graft_pipeline_encode_text(GraftPipeline *pipeline, const GraftTokens *tokens, float *encoded,
                           GCancellable *cancellable, GError **error)
{
  const GraftTextSpec *spec = &pipeline->model->text;
  GraftConditions conditions = {{.text_capacity = graft_text_capacity(spec, tokens->length)},
                                .tokens = tokens};
  GraftPort ports[] = {
    {"pooled", .output = encoded}, {"text", .output = encoded + spec->pooled_width}, {0}};

  return graft_pipeline_run(pipeline, GRAFT_WORK_ENCODE_TEXT, &conditions, ports, cancellable,
                            error);
}

gboolean
graft_pipeline_encode_image(GraftPipeline *pipeline, const float *pixels, GraftSize size,
                            float *posterior, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = pipeline->model;
  GraftPort ports[] = {{"pixels", .input = pixels}, {"posterior", .output = posterior}, {0}};
  gsize channels = model->latents.channels, count = 2 * graft_latent_count(model, size);

  if (!graft_pipeline_run(pipeline, GRAFT_WORK_ENCODE_IMAGE, &(GraftConditions){.shape.size = size},
                          ports, cancellable, error))
    return FALSE;
  for (gsize i = 0; i < count; i++) {
    if (i / channels % 2 == 1) /* a log-variance */
      posterior[i] = expf(CLAMP(posterior[i], -30, 20) / 2);
    else
      posterior[i] -= model->latents.mean[i % channels];
    posterior[i] *= model->latents.scale[i % channels];
  }
  return TRUE;
}

gboolean
graft_pipeline_encode_first_frame(GraftPipeline *pipeline, const float *pixels, GraftSize size,
                                  float *first_frame, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = pipeline->model;
  GraftSize still = {size.width, size.height, 0};
  gsize channels = model->latents.channels, count = graft_latent_count(model, size);
  g_autofree float *clip = g_new0(float, 3 * graft_size_pixels(size));
  g_autofree float *posterior = g_new(float, 2 * count);
  g_autofree float *view = g_new(float, 3UL * model->first_frame.side * model->first_frame.side);
  GraftPort ports[] = {
    {"view", .input = view}, {"opening_rows", .output = first_frame + count}, {0}};

  memcpy(clip, pixels, 3 * graft_size_pixels(still) * sizeof(float));
  if (!graft_pipeline_encode_image(pipeline, clip, size, posterior, cancellable, error))
    return FALSE;
  for (gsize at = 0; at < count; at += channels)
    memcpy(first_frame + at, posterior + 2 * at, channels * sizeof(float));
  model->family->view_first_frame(model, pixels, still, view);
  return graft_pipeline_run(pipeline, GRAFT_WORK_ENCODE_FIRST_FRAME, &(GraftConditions){0}, ports,
                            cancellable, error);
}

static gboolean
are_finite(const float *values, gsize count)
{
  for (gsize i = 0; i < count; i++)
    if (!isfinite(values[i]))
      return FALSE;
  return TRUE;
}

GraftImage *
graft_pipeline_decode_image(GraftPipeline *pipeline, const float *latents, GraftSize size,
                            GCancellable *cancellable, GError **error)
{
  const GraftLatentSpec *spec = &pipeline->model->latents;
  gsize count = graft_latent_count(pipeline->model, size);
  g_autofree float *unscaled = g_new(float, count);
  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(size));
  GraftPort ports[] = {{"latents", .input = unscaled}, {"pixels", .output = pixels}, {0}};

  if (!are_finite(latents, count))
    return graft_fail_null(error, _("The denoiser’s output is not finite, so there is no image. "
                                    "Check the model and any LoRA, or set --precision fp32."));
  for (gsize i = 0; i < count; i++)
    unscaled[i] = latents[i] / spec->scale[i % spec->channels] + spec->mean[i % spec->channels];
  if (!graft_pipeline_run(pipeline, GRAFT_WORK_DECODE_IMAGE, &(GraftConditions){.shape.size = size},
                          ports, cancellable, error))
    return NULL;
  if (!are_finite(pixels, 3 * graft_size_pixels(size)))
    return graft_fail_null(error, _("The VAE’s output is not finite, so there is no image. Check "
                                    "its file, or choose another with --vae."));
  return graft_image_from_floats(pixels, size);
}

GraftDigest
graft_pipeline_digest_frozen(const GraftPipeline *pipeline, GraftNetworkRole part,
                             GraftDigest digest)
{
  for (gsize i = 0; i < G_N_ELEMENTS(pipeline->frozen.loras); i++) {
    const GraftLora *lora = pipeline->frozen.loras[i];

    for (guint k = 0; lora != NULL && k < lora->adapters->len; k++) {
      const GraftAdapter *adapter = lora->adapters->pdata[k];
      gint64 end = 0;

      if (graft_layer_part(pipeline->model, adapter->layer) != part)
        continue;
      GRAFT_FOR_FACTORS (f, adapter)
        end = adapter->factors[f].offset + graft_factor_count(adapter->factors[f]);
      if (graft_is_dora(adapter))
        digest = graft_digest_add(digest, &adapter->norm, sizeof adapter->norm);
      digest = graft_digest_add_text(digest, adapter->layer->path);
      digest = graft_digest_add(digest, &adapter->scale, sizeof(float));
      digest = graft_digest_add(digest, lora->values + adapter->a.offset,
                                (end - adapter->a.offset) * sizeof(float));
    }
  }
  return digest;
}

void
graft_pipeline_rest_encoders(GraftPipeline *pipeline)
{
  for (GraftNetworkRole part = 0; part < GRAFT_NETWORK_DENOISER; part++)
    graft_model_rest(pipeline->reader, part);
}
