/* Records the graph for each kind of a pipeline's work. */
#include "runtime/pipeline.h"

#include "runtime/dora-magnitudes.h"
#include "runtime/objective.h"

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

static GraftScope
scope_of(const GraftPipeline *pipeline, const GraftNetwork *network, GraftGraph *graph)
{
  GraftScope scope = graft_network_scope(network, graph);

  scope.lora = pipeline->lora;
  scope.frozen = pipeline->frozen;
  scope.keeps_weights_apart = pipeline->keeps_weights_apart;
  if (pipeline->lora != NULL && pipeline->lora->dropout > 0)
    scope.dropout_key = graft_graph_find_port(graph, "dropout");
  return scope;
}

static GraftText
record_text(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *shape = &work.shape;
  GraftScope scopes[GRAFT_MAX_NETWORKS];
  GraftText text = {0};

  for (int i = 0; model->networks[i] != NULL; i++)
    scopes[i] = scope_of(pipeline, model->networks[i], graph);
  if (work.kind == GRAFT_WORK_ENCODE_TEXT ||
      (work.kind == GRAFT_WORK_TRAIN && pipeline->trains_text))
    return graft_model_encode_text(model, scopes, shape);

  text.rows = input_activations(graph, "text",
                                GRAFT_SHAPE(shape->batch, shape->text_capacity, model->text.width));
  if (model->text.pooled_width > 0)
    text.pooled =
      input_activations(graph, "pooled", GRAFT_SHAPE(shape->batch, model->text.pooled_width));
  return text;
}

static GraftTensor *
record_diffusion_loss(const GraftPipeline *pipeline, GraftScope scope, GraftWorkKind kind,
                      const GraftDenoiserInputs *in)
{
  GraftGraph *graph = scope.graph;
  GraftTensor *prediction = pipeline->model->denoiser->class->predict(scope, in);

  if (kind == GRAFT_WORK_PREDICT) {
    output(prediction, "prediction");
    return NULL;
  }

  /* mask·(prediction − target)² is the plain loss of both, each times the mask's root. */
  if (pipeline->is_masked)
    prediction = graft_op_gated(input(graph, "mask_roots", prediction->shape),
                                graft_op_cast(prediction, GRAFT_F32), GRAFT_IDENTITY);

  GraftTensor *target = input(graph, "target", in->latents->shape);
  return graft_op_loss(prediction, target, input(graph, "weights", GRAFT_SHAPE(in->shape->batch)));
}

/* Sampling, evaluating and training record the same forward pass, and differ in what follows. */
static void
record_denoising(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *shape = &work.shape;
  GraftScope scope = scope_of(pipeline, graft_model_expert(model, shape->expert), graph);
  GraftDenoiserInputs in = {.shape = shape};

  in.latents =
    input_activations(graph, "latents", graft_latent_shape(model, shape->size, shape->batch));
  in.text = record_text(pipeline, work, graph);
  graft_model_add_inputs(model, &in);
  if (pipeline->caches_modulations)
    in.modulations =
      input_activations(graph, "modulations", GRAFT_SHAPE(shape->batch, model->modulation_width));
  else if (model->denoiser->class->embed_modulations != NULL)
    in.modulations = model->denoiser->class->embed_modulations(scope, shape);

  GraftTensor *losses = pipeline->objective != NULL
                          ? pipeline->objective->record(model, scope, work.kind, &in)
                          : record_diffusion_loss(pipeline, scope, work.kind, &in);
  if (losses != NULL)
    graft_graph_output(losses, "losses");
  graft_graph_simplify(graph);
  if (work.kind == GRAFT_WORK_TRAIN)
    graft_graph_derive(losses, input(graph, "shares", GRAFT_SHAPE(shape->batch)));
}

static void
record_text_encoding(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  GraftText text = record_text(pipeline, work, graph);
  output(text.rows, "text");
  if (text.pooled != NULL)
    output(text.pooled, "pooled");
}

static void
record_update(const GraftOptimizerLayout *layout, GraftGraph *graph)
{
  GraftUpdateResults results = graft_op_update(graft_update_inputs(graph, layout), layout);

  graft_graph_output(results.norm, "norm");
  if (results.estimate != NULL)
    graft_graph_output(results.estimate, "estimate");
}

/* Only training has dropout, and only it sees the masters if they have an average. */
static void
record_adapter_inputs(const GraftLora *lora, GraftWorkKind kind, GraftGraph *graph)
{
  if (kind != GRAFT_WORK_TRAIN)
    graph->source = graft_lora_result_slot(lora);
  else if (lora->dropout > 0)
    graft_graph_input(graph, "dropout", GRAFT_I32, GRAFT_SHAPE(2));
  graft_op_round_masters(graph, lora->elements);
}

GraftGraph *
graft_pipeline_record(const GraftPipeline *pipeline, GraftWork work)
{
  const GraftModel *model = pipeline->model;
  GraftDataType precision = pipeline->device->precision;
  gboolean is_encoder = graft_work_is_for_images(work.kind) || work.kind == GRAFT_WORK_ENCODE_TEXT;
  GraftGraph *graph = graft_graph_new(is_encoder ? graft_safe_precision(precision) : precision);
  GraftSize size = work.shape.size;
  GraftScope vae = scope_of(pipeline, model->vae, graph);
  int side = model->image_embedding.side;
  GraftTensor *x = NULL;

  graph->capabilities = pipeline->device->backend->capabilities;
  graph->int8 = pipeline->device->int8 && !is_encoder;
  graph->int8_attention = pipeline->device->int8_attention && !is_encoder;
  graph->is_autotuned = !is_encoder; /* what an encoder gives is cached beyond the run */
  if (pipeline->lora != NULL && !graft_work_is_for_images(work.kind) &&
      work.kind != GRAFT_WORK_UPDATE)
    record_adapter_inputs(pipeline->lora, work.kind, graph);
  switch (work.kind) {
  case GRAFT_WORK_ENCODE_TEXT:
    record_text_encoding(pipeline, work, graph);
    break;
  case GRAFT_WORK_ENCODE_IMAGE:
    x = input_activations(graph, "pixels", graft_pixel_shape(model, size, 1));
    output(graft_model_encode_image(model, vae, x), "posterior");
    break;
  case GRAFT_WORK_DECODE_IMAGE:
    x = input_activations(graph, "latents", graft_latent_shape(model, size, 1));
    output(graft_model_decode_image(model, vae, x), "pixels");
    break;
  case GRAFT_WORK_EMBED_IMAGE:
    x = input_activations(graph, "pixels", GRAFT_SHAPE(1, side, side, 3));
    output(model->image_encoder->class->encode(scope_of(pipeline, model->image_encoder, graph), x),
           "embedding");
    break;
  case GRAFT_WORK_MODULATIONS:
    output(model->denoiser->class->embed_modulations(scope_of(pipeline, model->denoiser, graph),
                                                     &work.shape),
           "modulations");
    break;
  case GRAFT_WORK_DORA_NORMS:
    graft_magnitudes_record(pipeline, graph);
    break;
  case GRAFT_WORK_UPDATE:
    record_update(pipeline->lora->optimizer, graph);
    break;
  default:
    record_denoising(pipeline, work, graph);
  }
  graft_graph_fuse_epilogues(graph);
  graft_graph_share_masks(graph);
  return graph;
}
