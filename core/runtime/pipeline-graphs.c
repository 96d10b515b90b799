/* Records the graph for each kind of a pipeline's work. */
#include "runtime/pipeline.h"

#include "runtime/dora-magnitudes.h"
#include "train/robot/action-loss.h"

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
scope_of(const GraftPipeline *pipeline, GraftNetworkRole part, GraftGraph *graph)
{
  GraftScope scope = graft_model_scope(pipeline->model, part, graph, pipeline->lora);

  scope.frozen = pipeline->frozen;
  scope.keeps_weights_apart = pipeline->keeps_weights_apart;
  if (pipeline->lora != NULL && pipeline->lora->dropout > 0)
    scope.dropout_key = graft_graph_find_port(graph, "dropout");
  return scope;
}

static GraftText
record_text(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  const GraftModel *reader = pipeline->reader;
  const GraftBatchShape *shape = &work.shape;
  GraftScope scopes[GRAFT_N_PARTS];
  GraftText text = {0};

  for (int part = 0; part < GRAFT_N_PARTS; part++)
    scopes[part] = scope_of(pipeline, part, graph);
  if (work.kind == GRAFT_WORK_ENCODE_TEXT)
    return reader->family->encode_text(reader, scopes, shape->text_capacity);
  if (work.kind == GRAFT_WORK_TRAIN && pipeline->trains_text)
    return reader->family->encode_texts(reader, scopes, shape);

  text.rows = input_activations(
    graph, "text", GRAFT_SHAPE(shape->batch, shape->text_capacity, reader->text.width));
  if (reader->text.pooled_width > 0)
    text.pooled =
      input_activations(graph, "pooled", GRAFT_SHAPE(shape->batch, reader->text.pooled_width));
  return text;
}

/* Sampling, evaluating and training record the same forward pass, and differ in what follows. */
static void
record_denoising(const GraftPipeline *pipeline, GraftWork work, GraftGraph *graph)
{
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *frame = &work.shape;
  gint64 channels = model->latents.channels;
  gint64 references = (gint64) graft_reference_offset(model, frame, frame->n_references) / channels;
  GraftShape each = GRAFT_SHAPE(frame->batch);
  GraftDenoiserInputs in = {.shape = frame};

  in.latents =
    input_activations(graph, "latents", graft_latent_shape(model, frame->size, frame->batch));
  in.text = record_text(pipeline, work, graph);
  if (references > 0)
    in.references =
      input_activations(graph, "references", GRAFT_SHAPE(frame->batch, references, channels));
  if (graft_model_has_first_frame(model)) {
    in.first_frame.latents = input_activations(graph, "opening_latents", in.latents->shape);
    in.first_frame.rows = input_activations(
      graph, "opening_rows",
      GRAFT_SHAPE(frame->batch, model->first_frame.rows, model->first_frame.width));
  }

  GraftScope scope = scope_of(pipeline, GRAFT_NETWORK_DENOISER, graph);
  if (pipeline->modulation_cache.is_used)
    in.modulations =
      input_activations(graph, "adaptations", GRAFT_SHAPE(frame->batch, model->modulation_width));
  else if (model->family->embed_modulations != NULL)
    in.modulations = model->family->embed_modulations(model, scope, frame);

  if (graft_model_acts(model)) {
    graft_action_loss_record(model, scope, work.kind, &in, pipeline->device->backend->capabilities);
    return;
  }

  GraftTensor *prediction = model->family->predict(model, scope, &in);

  if (work.kind == GRAFT_WORK_PREDICT) {
    output(prediction, "prediction");
    graft_graph_simplify(graph, pipeline->device->backend->capabilities);
    return;
  }

  /* mask·(prediction − target)² is the plain loss of both, each times the mask's root. */
  if (pipeline->is_masked)
    prediction = graft_op_gated(input(graph, "mask_roots", prediction->shape),
                                graft_op_cast(prediction, GRAFT_F32), GRAFT_IDENTITY);

  GraftTensor *target = input(graph, "target", in.latents->shape);
  GraftTensor *losses = graft_op_loss(prediction, target, input(graph, "weights", each));
  graft_graph_output(losses, "losses");
  graft_graph_simplify(graph, pipeline->device->backend->capabilities);
  if (work.kind == GRAFT_WORK_TRAIN)
    graft_graph_derive(losses, input(graph, "shares", each));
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
  GraftScope vae = scope_of(pipeline, GRAFT_NETWORK_VAE, graph);
  GraftTensor *x = NULL;

  graph->int8 = pipeline->device->int8 && !is_encoder;
  if (pipeline->lora != NULL && !graft_work_is_for_images(work.kind) &&
      work.kind != GRAFT_WORK_UPDATE)
    record_adapter_inputs(pipeline->lora, work.kind, graph);
  switch (work.kind) {
  case GRAFT_WORK_ENCODE_TEXT:
    record_text_encoding(pipeline, work, graph);
    break;
  case GRAFT_WORK_ENCODE_IMAGE:
    x = input_activations(graph, "pixels", graft_pixel_shape(model, size, 1));
    output(model->family->encode_image(model, vae, x), "posterior");
    break;
  case GRAFT_WORK_DECODE_IMAGE:
    x = input_activations(graph, "latents", graft_latent_shape(model, size, 1));
    output(model->family->decode_image(model, vae, x), "pixels");
    break;
  case GRAFT_WORK_ENCODE_FIRST_FRAME:
    x = input_activations(graph, "view",
                          GRAFT_SHAPE(1, model->first_frame.side, model->first_frame.side, 3));
    output(model->family->encode_first_frame(
             model, scope_of(pipeline, GRAFT_NETWORK_IMAGE_ENCODER, graph), x),
           "opening_rows");
    break;
  case GRAFT_WORK_MODULATIONS:
    output(model->family->embed_modulations(
             model, scope_of(pipeline, GRAFT_NETWORK_DENOISER, graph), &work.shape),
           "adaptations");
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
  return graph;
}
