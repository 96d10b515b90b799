#include "train/pipeline.h"

#include <math.h>

GraftShape
graft_latent_shape(const GraftModel *model, GraftSize size, int batch)
{
  return GRAFT_SHAPE(batch, size.height / model->latent_stride, size.width / model->latent_stride,
                     model->latent_channels);
}

gsize
graft_latent_count(const GraftModel *model, GraftSize size)
{
  return graft_shape_elements(graft_latent_shape(model, size, 1));
}

gsize
graft_text_count(const GraftModel *model)
{
  return (gsize) model->text_tokens * model->text_width;
}

static GraftTensor *
input(GraftGraph *graph, const char *port, GraftShape shape)
{
  return graft_graph_input(graph, port, GRAFT_F32, shape);
}

/* Sampling, evaluating and training record the same forward pass, and differ in what follows. */
static void
record_denoising(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  const GraftModel *model = pipeline->model;
  GraftShape each = GRAFT_SHAPE(work.batch);
  GraftTensor *latents = input(graph, "latents", graft_latent_shape(model, work.size, work.batch));
  GraftTensor *text =
    input(graph, "text", GRAFT_SHAPE(work.batch, model->text_tokens, model->text_width));
  GraftScope denoiser = graft_model_scope(model, GRAFT_PART_DENOISER, graph, pipeline->lora);
  GraftTensor *prediction =
    model->family->predict(model, denoiser, latents, input(graph, "timesteps", each), text);

  if (work.kind == GRAFT_WORK_PREDICT) {
    graft_graph_output(prediction, "prediction");
    return;
  }

  GraftTensor *target = input(graph, "target", latents->shape);
  GraftTensor *losses = graft_op_loss(prediction, target, input(graph, "weights", each));
  graft_graph_output(losses, "losses");
  if (work.kind == GRAFT_WORK_TRAIN)
    graft_graph_derive(losses, input(graph, "shares", each));
}

static GraftGraph *
record(const GraftPipeline *pipeline, GraftWork work)
{
  const GraftModel *model = pipeline->model;
  GraftGraph *graph = graft_graph_new();
  GraftScope text_encoder =
    graft_model_scope(model, GRAFT_PART_TEXT_ENCODER, graph, pipeline->lora);
  GraftScope vae = graft_model_scope(model, GRAFT_PART_VAE, graph, NULL);
  GraftTensor *x = NULL;

  switch (work.kind) {
  case GRAFT_WORK_ENCODE_TEXT:
    x = graft_graph_input(graph, "ids", GRAFT_I32, GRAFT_SHAPE(1, model->text_tokens));
    graft_graph_output(model->family->encode_text(model, text_encoder, x), "text");
    break;
  case GRAFT_WORK_ENCODE_IMAGE:
    x = input(graph, "pixels", GRAFT_SHAPE(1, work.size.height, work.size.width, 3));
    graft_graph_output(model->family->encode_image(model, vae, x), "posterior");
    break;
  case GRAFT_WORK_DECODE_IMAGE:
    x = input(graph, "latents", graft_latent_shape(model, work.size, 1));
    graft_graph_output(model->family->decode_image(model, vae, x), "pixels");
    break;
  case GRAFT_WORK_UPDATE:
    x = input(graph, "settings", GRAFT_SHAPE(sizeof(GraftAdamSettings) / sizeof(float)));
    graft_graph_output(graft_op_adamw(x, pipeline->lora->elements), "norm");
    break;
  default:
    record_denoising(pipeline, work, graph);
  }
  return graph;
}

static guint
hash_work(const void *key)
{
  const GraftWork *work = key;
  return ((work->kind * 1031U + work->batch) * 8209U + work->size.width) * 8209U +
         work->size.height;
}

static gboolean
same_work(const void *a, const void *b)
{
  return memcmp(a, b, sizeof(GraftWork)) == 0;
}

GraftPipeline *
graft_pipeline_new(const GraftModel *model, GraftBackend *backend, const GraftLora *lora,
                   GraftPlanSettings settings)
{
  GraftPipeline pipeline = {model, backend, lora, settings, .n_planes = 1};

  pipeline.plans =
    g_hash_table_new_full(hash_work, same_work, g_free, (GDestroyNotify) graft_plan_free);
  return g_memdup2(&pipeline, sizeof pipeline);
}

void
graft_pipeline_free(GraftPipeline *pipeline)
{
  g_clear_pointer(&pipeline->engine, graft_engine_free);
  g_hash_table_unref(pipeline->plans);
  g_free(pipeline);
}

const GraftPlan *
graft_pipeline_plan(GraftPipeline *pipeline, GraftWork work, GError **error)
{
  GraftPlan *plan = g_hash_table_lookup(pipeline->plans, &work);

  if (plan != NULL)
    return plan;
  if (pipeline->engine != NULL)
    return graft_fail_null(
      error,
      _("A plan was run without its memory or data. This is a bug in Graft; please report it."));

  plan = graft_plan_new(record(pipeline, work), pipeline->backend, pipeline->settings, error);
  if (plan == NULL)
    return NULL;
  g_hash_table_insert(pipeline->plans, g_memdup2(&work, sizeof work), plan);
  pipeline->arena_size = MAX(pipeline->arena_size, plan->arena_size);
  if (work.kind == GRAFT_WORK_TRAIN || work.kind == GRAFT_WORK_UPDATE)
    pipeline->n_planes = GRAFT_N_PLANES;
  return plan;
}

gboolean
graft_pipeline_start(GraftPipeline *pipeline, GError **error)
{
  gint64 trained = pipeline->lora != NULL ? pipeline->lora->elements : 0;

  pipeline->engine =
    graft_engine_new(pipeline->backend, pipeline->arena_size, trained, pipeline->n_planes, error);
  return pipeline->engine != NULL;
}

gboolean
graft_pipeline_run(GraftPipeline *pipeline, GraftWork work, const GraftPort *ports,
                   GCancellable *cancellable, GError **error)
{
  const GraftPlan *plan = graft_pipeline_plan(pipeline, work, error);
  return plan != NULL && graft_engine_run(pipeline->engine, plan, ports, cancellable, error);
}

gboolean
graft_pipeline_encode_text(GraftPipeline *pipeline, const char *text, float *embedding,
                           GCancellable *cancellable, GError **error)
{
  g_autofree gint32 *ids = g_new(gint32, pipeline->model->text_tokens);
  GraftPort ports[] = {{"ids", .input = ids}, {"text", .output = embedding}, {0}};

  pipeline->model->family->tokenize(pipeline->model, text, ids);
  return graft_pipeline_run(pipeline, (GraftWork){.kind = GRAFT_WORK_ENCODE_TEXT}, ports,
                            cancellable, error);
}

gboolean
graft_pipeline_encode_image(GraftPipeline *pipeline, const float *pixels, GraftSize size,
                            float *posterior, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = pipeline->model;
  GraftPort ports[] = {{"pixels", .input = pixels}, {"posterior", .output = posterior}, {0}};
  gsize channels = model->latent_channels, count = 2 * graft_latent_count(model, size);

  if (!graft_pipeline_run(pipeline, (GraftWork){GRAFT_WORK_ENCODE_IMAGE, 1, size}, ports,
                          cancellable, error))
    return FALSE;
  for (gsize i = 0; i < count; i++) {
    if (i / channels % 2 == 1) /* a log-variance */
      posterior[i] = expf(CLAMP(posterior[i], -30, 20) / 2);
    posterior[i] *= model->latent_scale;
  }
  return TRUE;
}

GraftImage *
graft_pipeline_decode_image(GraftPipeline *pipeline, const float *latents, GraftSize size,
                            GCancellable *cancellable, GError **error)
{
  gsize count = graft_latent_count(pipeline->model, size);
  g_autofree float *unscaled = g_new(float, count);
  g_autofree float *pixels = g_new(float, (gsize) size.width *size.height * 3);
  GraftPort ports[] = {{"latents", .input = unscaled}, {"pixels", .output = pixels}, {0}};

  for (gsize i = 0; i < count; i++)
    unscaled[i] = latents[i] / pipeline->model->latent_scale;
  if (!graft_pipeline_run(pipeline, (GraftWork){GRAFT_WORK_DECODE_IMAGE, 1, size}, ports,
                          cancellable, error))
    return NULL;
  return graft_image_from_floats(pixels, size);
}

void
graft_pipeline_rest_encoders(GraftPipeline *pipeline)
{
  graft_weights_evict(pipeline->model->parts[GRAFT_PART_TEXT_ENCODER].weights);
  graft_weights_evict(pipeline->model->parts[GRAFT_PART_VAE].weights);
}
