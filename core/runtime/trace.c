#include "runtime/trace.h"

#include "base/format.h"
#include "models/policy.h"

/* A convolution's factors are flattened to matrices. */
static GraftShape
as_matrix(GraftShape shape)
{
  return shape.rank == 1 ? shape
                         : GRAFT_SHAPE(shape.dims[0], graft_shape_elements(shape) / shape.dims[0]);
}

/* The file borrows @values. */
static void
add_slot(GraftTensorWriter *file, const GraftPipeline *pipeline, const float *values,
         const char *prefix)
{
  for (guint i = 0; i < pipeline->lora->adapters->len; i++) {
    const GraftAdapter *adapter = pipeline->lora->adapters->pdata[i];

    GRAFT_FOR_FACTORS (f, adapter)
      graft_tensor_writer_add(file, as_matrix(adapter->factors[f].shape),
                              values + adapter->factors[f].offset, "%s.%s.%c", prefix,
                              adapter->layer->path, GRAFT_FACTOR_LETTERS[f]);
  }
}

static void
set_json(GraftTensorWriter *file, const char *key, const json_t *value)
{
  g_autofree char *text = graft_json_to_text(value);
  graft_tensor_writer_set(file, key, "%s", text);
}

/* Each layer's scale, in the order that numbers them for dropout. */
static void
describe_adapters(GraftTensorWriter *file, const GraftLora *lora, const GraftBatch *batch)
{
  g_autoptr(json_t) scales = json_object();

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    json_object_set_new(scales, adapter->layer->path, json_real(adapter->scale));
  }
  set_json(file, "scales", scales);
  if (lora->dropout > 0)
    graft_tensor_writer_set(file, "dropout_key", "%" G_GUINT64_FORMAT,
                            graft_lora_dropout_key(lora, batch->index, batch->is_class));
}

static void
add_first_frame(GraftTensorWriter *file, const GraftModel *model, const GraftBatch *batch,
                int count)
{
  if (!graft_model_has_first_frame(model))
    return;
  graft_tensor_writer_add_planar(file,
                                 graft_latent_shape(model, batch->conditions.shape.size, count),
                                 batch->first_frame_latents, "opening_latents");
  graft_tensor_writer_add(file,
                          GRAFT_SHAPE(count, model->first_frame.rows, model->first_frame.width),
                          batch->first_frame_rows, "opening_rows");
}

static void
add_motion(GraftTensorWriter *file, const GraftModel *model, const GraftBatch *batch)
{
  const GraftBatchShape *frame = &batch->conditions.shape;
  gsize count = 1 + graft_count_chunks(model, frame);
  float *timesteps =
    graft_tensor_writer_add_new(file, GRAFT_SHAPE(frame->batch, count), "chunk_timesteps");

  for (int slot = 0; slot < frame->batch; slot++)
    memcpy(timesteps + slot * count, batch->info[slot].chunk_timesteps, count * sizeof(float));
  graft_tensor_writer_add(file, graft_state_shape(model, frame), batch->motion.states, "states");
  graft_tensor_writer_add(file, graft_action_shape(model, frame), batch->motion.actions, "actions");
  graft_tensor_writer_add(file, graft_action_shape(model, frame), batch->motion.noise,
                          "action_noise");
}

static void
add_references(GraftTensorWriter *file, const GraftModel *model, const GraftBatch *batch)
{
  const GraftBatchShape *frame = &batch->conditions.shape;
  gsize parameter_slot = graft_shape_elements(graft_pixel_shape(model, frame->size, frame->batch));
  gsize all = graft_reference_offset(model, frame, frame->n_references);

  for (int i = 0; i < frame->n_references; i++) {
    GraftSize size = frame->references[i];
    gsize count = graft_latent_count(model, size), first = graft_reference_offset(model, frame, i);
    g_autofree float *latents = g_new(float, frame->batch *count);
    g_autofree char *pixels_name = g_strdup_printf("reference_pixels.%d", i);
    g_autofree char *latents_name = g_strdup_printf("reference_latents.%d", i);

    for (gsize slot = 0; slot < (gsize) frame->batch; slot++)
      memcpy(latents + slot * count, batch->references + slot * all + first, count * sizeof(float));
    graft_tensor_writer_add_planar(file, graft_pixel_shape(model, size, frame->batch),
                                   batch->pixels + (1 + i) * parameter_slot, pixels_name);
    graft_tensor_writer_add_planar(file, graft_latent_shape(model, size, frame->batch), latents,
                                   latents_name);
  }
}

static void
add_conditions(GraftTensorWriter *file, const GraftModel *model, const GraftBatch *batch)
{
  const GraftBatchShape *shape = &batch->conditions.shape;
  float *timesteps = graft_tensor_writer_add_new(file, GRAFT_SHAPE(shape->batch), "timesteps");
  float *lengths = graft_tensor_writer_add_new(file, GRAFT_SHAPE(shape->batch), "text_lengths");
  g_autoptr(json_t) captions = json_array();

  for (int i = 0; i < shape->batch; i++) {
    timesteps[i] = batch->info[i].timestep;
    lengths[i] = (float) batch->info[i].text_length;
    json_array_append_new(captions, graft_json_string(batch->captions[i]));
  }
  set_json(file, "captions", captions);
  graft_tensor_writer_add(file, GRAFT_SHAPE(shape->batch, shape->text_capacity, model->text.width),
                          batch->text, "text");
  if (model->text.pooled_width > 0)
    graft_tensor_writer_add(file, GRAFT_SHAPE(shape->batch, model->text.pooled_width),
                            batch->pooled, "pooled_text");
  if (model->guidance.embedded)
    graft_tensor_writer_set(file, "guidance", "%s",
                            graft_format_float(batch->conditions.guidance).text);
  if (model->family->describe_step != NULL)
    model->family->describe_step(model, &batch->conditions, file);
}

gboolean
graft_trace_step(const char *folder, int step, const GraftBatch *batch, double loss,
                 float loss_scale, GraftPipeline *pipeline, GError **error)
{
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree char *path = g_strdup_printf("%s/step-%d.safetensors", folder, step);
  const GraftBatchShape *shape = &batch->conditions.shape;
  const GraftAdapter *first = pipeline->lora->adapters->pdata[0];
  GraftShape latent = graft_latent_shape(pipeline->model, shape->size, shape->batch);
  g_autofree float *masters = g_new(float, pipeline->lora->elements);
  g_autofree float *gradients = g_new(float, pipeline->lora->elements);
  float mean_loss = (float) loss;

  if (!graft_engine_read_slot(pipeline->engine, GRAFT_SLOT_MASTERS, masters, error) ||
      !graft_engine_read_slot(pipeline->engine, GRAFT_SLOT_GRADIENTS, gradients, error))
    return FALSE;
  for (gint64 i = 0; i < pipeline->lora->elements; i++)
    gradients[i] /= loss_scale;

  graft_tensor_writer_add_planar(
    file, graft_pixel_shape(pipeline->model, shape->size, shape->batch), batch->pixels, "pixels");
  graft_tensor_writer_add_planar(file, latent, batch->latents, "latents");
  graft_tensor_writer_add_planar(file, latent, batch->mean, "latent_mean");
  graft_tensor_writer_add_planar(file, latent, batch->noise, "noise");
  graft_tensor_writer_add(file, GRAFT_SHAPE(shape->batch), batch->weights, "loss_weights");
  graft_tensor_writer_add(file, GRAFT_SHAPE(1), &mean_loss, "loss");

  add_references(file, pipeline->model, batch);
  add_first_frame(file, pipeline->model, batch, shape->batch);
  add_conditions(file, pipeline->model, batch);
  if (graft_model_acts(pipeline->model))
    add_motion(file, pipeline->model, batch);
  graft_tensor_writer_set(file, "scale", "%s", graft_format_float(first->scale).text);
  describe_adapters(file, pipeline->lora, batch);

  add_slot(file, pipeline, masters, "lora");
  add_slot(file, pipeline, gradients, "grad");
  return graft_tensor_writer_save(file, path, error);
}

/* An animation's own file is compressed with loss. */
static void
add_frames(GraftTensorWriter *file, const GraftModel *model, const GraftImage *image)
{
  gsize count = 3 * graft_size_pixels(image->size);
  g_autofree float *pixels = g_new(float, count);

  for (gsize i = 0; i < count; i++)
    pixels[i] = (float) image->pixels[i] / 127.5F - 1;
  graft_tensor_writer_add_planar(file, graft_pixel_shape(model, image->size, 1), pixels, "pixels");
}

gboolean
graft_trace_sample(const char *folder, const GraftModel *model, const GraftOptions *options,
                   const GraftSampleSpec *sample_spec, const GraftBatch *batch,
                   const GraftImage *image, GError **error)
{
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree char *path = g_build_filename(folder, "sample.safetensors", NULL);
  g_autoptr(json_t) scheduler = model->objective->describe_sampler(model->objective);
  GraftShape shape = graft_latent_shape(model, sample_spec->shape.size, 1);

  graft_tensor_writer_add_planar(file, shape, batch->noise, "noise");
  graft_tensor_writer_add_planar(file, shape, batch->noisy, "latents");
  for (int i = 0; i < sample_spec->shape.n_references; i++) {
    g_autofree char *name = g_strdup_printf("reference_pixels.%d", i);
    graft_tensor_writer_add_planar(file,
                                   graft_pixel_shape(model, sample_spec->shape.references[i], 1),
                                   sample_spec->references[i], name);
  }
  if (sample_spec->first_frame != NULL)
    graft_tensor_writer_add_planar(
      file, GRAFT_SHAPE(1, sample_spec->shape.size.height, sample_spec->shape.size.width, 3),
      sample_spec->first_frame, "reference_pixels.0");
  add_first_frame(file, model, batch, 1);
  if (graft_model_is_video(model))
    add_frames(file, model, image);
  graft_tensor_writer_set(file, "scheduler_class", "%s",
                          graft_json_get_string(scheduler, "_class_name"));
  json_object_del(scheduler, "_class_name");
  set_json(file, "scheduler_config", scheduler);
  graft_tensor_writer_set(file, "guidance_scale", "%s",
                          graft_format_double(options->guidance).text);
  graft_tensor_writer_set(file, "steps", "%d", options->sample_steps);
  return graft_tensor_writer_save(file, path, error);
}
