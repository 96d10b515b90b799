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

/* Callers deal in fp32, whatever the precision. */
static GraftTensor *
input_activations(GraftGraph *graph, const char *port, GraftShape shape)
{
  return graft_op_cast(input(graph, port, shape), graph->precision);
}

static void
output(GraftTensor *tensor, const char *port)
{
  graft_graph_output(graft_op_cast(tensor, GRAFT_F32), port);
}

/* Sampling, evaluating and training record the same forward pass, and differ in what follows. */
static void
record_denoising(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  const GraftModel *model = pipeline->model;
  GraftShape each = GRAFT_SHAPE(work.batch);
  GraftTensor *latents =
    input_activations(graph, "latents", graft_latent_shape(model, work.size, work.batch));
  GraftTensor *text = input_activations(
    graph, "text", GRAFT_SHAPE(work.batch, model->text_tokens, model->text_width));
  GraftScope denoiser = graft_model_scope(model, GRAFT_PART_DENOISER, graph, pipeline->lora);
  GraftTensor *prediction =
    model->family->predict(model, denoiser, latents, input(graph, "timesteps", each), text);

  if (work.kind == GRAFT_WORK_PREDICT) {
    output(prediction, "prediction");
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
  gboolean is_vae = work.kind == GRAFT_WORK_ENCODE_IMAGE || work.kind == GRAFT_WORK_DECODE_IMAGE;
  GraftDataType precision = pipeline->device->precision;
  GraftGraph *graph = graft_graph_new(is_vae ? graft_safe_precision(precision) : precision);
  GraftScope text_encoder =
    graft_model_scope(model, GRAFT_PART_TEXT_ENCODER, graph, pipeline->lora);
  GraftScope vae = graft_model_scope(model, GRAFT_PART_VAE, graph, NULL);
  GraftTensor *x = NULL;

  if (pipeline->lora != NULL && !is_vae && work.kind != GRAFT_WORK_UPDATE)
    graft_op_round_masters(graph, pipeline->lora->elements);
  switch (work.kind) {
  case GRAFT_WORK_ENCODE_TEXT:
    x = graft_graph_input(graph, "ids", GRAFT_I32, GRAFT_SHAPE(1, model->text_tokens));
    output(model->family->encode_text(model, text_encoder, x), "text");
    break;
  case GRAFT_WORK_ENCODE_IMAGE:
    x = input_activations(graph, "pixels", GRAFT_SHAPE(1, work.size.height, work.size.width, 3));
    output(model->family->encode_image(model, vae, x), "posterior");
    break;
  case GRAFT_WORK_DECODE_IMAGE:
    x = input_activations(graph, "latents", graft_latent_shape(model, work.size, 1));
    output(model->family->decode_image(model, vae, x), "pixels");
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
graft_pipeline_new(const GraftModel *model, const GraftDevice *device, const GraftLora *lora,
                   GraftPlanSettings settings)
{
  GraftPipeline pipeline = {model, device, lora, settings,
                            .engine =
                              graft_engine_new(device->backend, lora != NULL ? lora->elements : 0)};

  pipeline.plans =
    g_hash_table_new_full(hash_work, same_work, g_free, (GDestroyNotify) graft_plan_free);
  return g_memdup2(&pipeline, sizeof pipeline);
}

void
graft_pipeline_free(GraftPipeline *pipeline)
{
  graft_engine_free(pipeline->engine);
  g_hash_table_unref(pipeline->plans);
  g_free(pipeline);
}

const GraftPlan *
graft_pipeline_plan(GraftPipeline *pipeline, GraftWork work, GError **error)
{
  GraftPlan *plan = g_hash_table_lookup(pipeline->plans, &work);

  if (plan != NULL)
    return plan;
  plan =
    graft_plan_new(record(pipeline, work), pipeline->device->backend, pipeline->settings, error);
  if (plan == NULL)
    return NULL;
  g_hash_table_insert(pipeline->plans, g_memdup2(&work, sizeof work), plan);
  graft_engine_admit(pipeline->engine, plan,
                     work.kind == GRAFT_WORK_TRAIN || work.kind == GRAFT_WORK_PREDICT);
  return plan;
}

gboolean
graft_pipeline_start(GraftPipeline *pipeline, const GraftProgress *progress, GError **error)
{
  if (!graft_engine_start(pipeline->engine, progress, error))
    return FALSE;
  if (pipeline->device->backend->map == NULL) { /* the device has its own copy now */
    graft_weights_evict(pipeline->model->parts[GRAFT_PART_DENOISER].weights);
    graft_pipeline_rest_encoders(pipeline);
  }
  return TRUE;
}

gboolean
graft_pipeline_submit(GraftPipeline *pipeline, GraftWork work, const GraftPort *ports,
                      GCancellable *cancellable, GError **error)
{
  const GraftPlan *plan = graft_pipeline_plan(pipeline, work, error);
  return plan != NULL && graft_engine_submit(pipeline->engine, plan, ports, cancellable, error);
}

gboolean
graft_pipeline_run(GraftPipeline *pipeline, GraftWork work, const GraftPort *ports,
                   GCancellable *cancellable, GError **error)
{
  return graft_pipeline_submit(pipeline, work, ports, cancellable, error) &&
         graft_engine_wait(pipeline->engine, error);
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
