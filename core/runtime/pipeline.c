#include "runtime/pipeline.h"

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
table_by_work(void)
{
  return g_hash_table_new_full(hash_work, same_work, g_free, NULL);
}

GraftPipeline *
graft_pipeline_new(const GraftModel *model, const GraftDevice *device, GraftLora *lora,
                   GraftPlanSettings settings)
{
  GraftPipeline pipeline = {model, device, lora, .settings = settings};

  pipeline.runner = graft_runner_new(device->backend, lora != NULL ? lora->elements : 0);
  pipeline.engine = pipeline.runner->engine;
  pipeline.plans = table_by_work();
  pipeline.omitted = table_by_work();
  pipeline.keeps_weights_apart = graft_lora_prevents_stacking(lora);
  return g_memdup2(&pipeline, sizeof pipeline);
}

GraftPipeline *
graft_pipeline_new_view(const GraftPipeline *pipeline, const GraftModel *model,
                        GraftFrozenLoras frozen)
{
  GraftPipeline *view = g_memdup2(pipeline, sizeof *pipeline);

  view->model = model;
  view->plans = table_by_work();
  view->omitted = table_by_work();
  view->frozen = frozen;
  view->is_view = TRUE;
  return view;
}

void
graft_pipeline_free(GraftPipeline *pipeline)
{
  if (!pipeline->is_view)
    graft_runner_free(pipeline->runner);
  g_hash_table_unref(pipeline->plans);
  g_hash_table_unref(pipeline->omitted);
  for (gsize i = 0; i < G_N_ELEMENTS(pipeline->pages); i++)
    g_free(pipeline->pages[i].rows);
  g_free(pipeline);
}

int
graft_pipeline_stage(const GraftPipeline *pipeline, GraftWorkKind kind)
{
  if (kind == GRAFT_WORK_ENCODE_TEXT)
    return GRAFT_STAGE_TEXT;
  if (graft_work_is_for_images(kind))
    return GRAFT_STAGE_IMAGES;
  if (kind == GRAFT_WORK_MODULATIONS)
    return GRAFT_STAGE_MODULATION_CACHE;
  return pipeline->model->borrows ? GRAFT_STAGE_PREVIEW : GRAFT_STAGE_DENOISER;
}

int
graft_pipeline_stage_of(const GraftPipeline *pipeline, const GraftWork *work)
{
  int stage = graft_pipeline_stage(pipeline, work->kind);
  gboolean denoises = work->kind == GRAFT_WORK_PREDICT || work->kind == GRAFT_WORK_EVALUATE ||
                      work->kind == GRAFT_WORK_TRAIN;

  return stage == GRAFT_STAGE_DENOISER && denoises &&
             work->shape.expert != graft_model_first_trained_expert(pipeline->model)
           ? GRAFT_STAGE_OTHER_EXPERT
           : stage;
}

void
graft_pipeline_drop(GraftPipeline *pipeline, GraftWorkKind kind)
{
  GHashTableIter iter;
  gpointer work, plan;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, &work, &plan)) {
    if (((const GraftWork *) work)->kind == kind) {
      graft_runner_drop(pipeline->runner, plan);
      g_hash_table_iter_remove(&iter);
    }
  }
}

const GraftPlan *
graft_pipeline_plan(GraftPipeline *pipeline, GraftWork work, GError **error)
{
  const GraftPlan *plan = g_hash_table_lookup(pipeline->plans, &work);
  const GraftTextSpec *text = &pipeline->model->text;

  if (plan != NULL)
    return plan;

  /* A CUDA graph takes memory, and long prompts are rare. */
  GraftEntry entry = {.stage = graft_pipeline_stage_of(pipeline, &work),
                      .repeats =
                        work.kind == GRAFT_WORK_TRAIN ||
                        (work.kind == GRAFT_WORK_PREDICT &&
                         work.shape.text_capacity <= graft_text_rows(text, 2 * text->step))};
  plan = graft_runner_plan(pipeline->runner, graft_pipeline_record(pipeline, work),
                           pipeline->settings, entry, error);
  if (plan == NULL)
    return NULL;
  g_hash_table_insert(pipeline->plans, g_memdup2(&work, sizeof work), (GraftPlan *) plan);
  g_hash_table_remove(pipeline->omitted, &work);
  if (work.kind == GRAFT_WORK_UPDATE && pipeline->lora->has_magnitudes &&
      graft_pipeline_plan(pipeline, (GraftWork){.kind = GRAFT_WORK_DORA_NORMS}, error) == NULL)
    return NULL;
  return plan;
}

gboolean
graft_pipeline_plan_modulation_cache(GraftPipeline *pipeline, GError **error)
{
  if (pipeline->model->denoiser->class->embed_modulations == NULL)
    return TRUE;

  g_autoptr(GraftGraph) graph = graft_pipeline_record(pipeline, GRAFT_MODULATION_WORK);
  pipeline->caches_modulations = !graft_graph_find_port(graph, "modulations")->needs_gradient;
  return !pipeline->caches_modulations ||
         graft_pipeline_plan(pipeline, GRAFT_MODULATION_WORK, error) != NULL;
}

void
graft_pipeline_upload_lora(GraftPipeline *pipeline)
{
  const GraftLora *lora = pipeline->lora;

  graft_engine_write_slot(pipeline->engine, GRAFT_SLOT_MASTERS, lora->values);
  if (graft_lora_result_slot(lora) == GRAFT_SLOT_AVERAGE)
    graft_engine_write_slot(pipeline->engine, GRAFT_SLOT_AVERAGE, lora->values);
}

gboolean
graft_pipeline_start(GraftPipeline *pipeline, const GraftProgress *progress, GError **error)
{
  GraftLora *lora = pipeline->lora;

  if (!graft_runner_start(pipeline->runner, pipeline->model->networks, pipeline->offload, progress,
                          error))
    return FALSE;
  if (lora != NULL && lora->values == NULL)
    lora->values = graft_lora_initial_values(lora, lora->seed);
  if (lora != NULL)
    graft_pipeline_upload_lora(pipeline);
  return TRUE;
}

gboolean
graft_pipeline_pin(GraftPipeline *pipeline, const GraftProgress *progress, GError **error)
{
  gsize unpinned = 0;

  if (!graft_engine_pin(pipeline->engine, &unpinned, progress, error))
    return FALSE;
  if (pipeline->device->gpu >= 0)
    graft_model_evict_denoisers(pipeline->model);

  g_autofree char *size = g_format_size_full(unpinned, G_FORMAT_SIZE_IEC_UNITS);
  g_autofree char *notice =
    g_strdup_printf(_("%s of RAM could not be pinned, so copies to the GPU are "
                      "slower. Close other programs, or set a lower --ram."),
                    size);
  if (unpinned > 0)
    graft_progress_notify(progress, notice);
  return TRUE;
}

gboolean
graft_pipeline_submit(GraftPipeline *pipeline, GraftWorkKind kind,
                      const GraftConditions *conditions, const GraftPort *ports,
                      GCancellable *cancellable, GError **error)
{
  const GraftPlan *plan =
    graft_pipeline_plan(pipeline, (GraftWork){kind, conditions->shape}, error);
  GraftConditions own = *conditions;

  own.model = pipeline->model;
  own.grid = (GraftLatentGrid){own.model->latents.stride, graft_patch_side(own.model),
                               graft_latent_frames(own.model, own.shape.size)};
  return plan != NULL &&
         graft_runner_submit(pipeline->runner, plan, own, ports, cancellable, error);
}

gboolean
graft_pipeline_run(GraftPipeline *pipeline, GraftWorkKind kind, const GraftConditions *conditions,
                   const GraftPort *ports, GCancellable *cancellable, GError **error)
{
  return graft_pipeline_submit(pipeline, kind, conditions, ports, cancellable, error) &&
         graft_runner_wait(pipeline->runner, error);
}

GraftDigest
graft_pipeline_digest_frozen(const GraftPipeline *pipeline, const GraftNetwork *network,
                             GraftDigest digest)
{
  for (gsize i = 0; i < G_N_ELEMENTS(pipeline->frozen.loras); i++) {
    const GraftLora *lora = pipeline->frozen.loras[i];

    for (guint k = 0; lora != NULL && k < lora->adapters->len; k++) {
      const GraftAdapter *adapter = lora->adapters->pdata[k];
      gint64 end = 0;

      if (graft_layer_network(pipeline->model, adapter->layer) != network)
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
graft_pipeline_evict_encoders(GraftPipeline *pipeline)
{
  GRAFT_FOR_NETWORKS (network, pipeline->model)
    if (network->role != GRAFT_NETWORK_DENOISER)
      graft_network_evict(network);
}
