#include "runtime/trace.h"

#include "base/format.h"
#include "runtime/objective.h"

/* The file borrows @values. A convolution's factors are flattened to matrices. */
static void
add_slot(GraftTensorWriter *file, const GraftPipeline *pipeline, const float *values,
         const char *prefix)
{
  for (guint i = 0; i < pipeline->lora->adapters->len; i++) {
    const GraftAdapter *adapter = pipeline->lora->adapters->pdata[i];

    GRAFT_FOR_FACTORS (f, adapter) {
      GraftShape shape = adapter->factors[f].shape;

      if (shape.rank > 2)
        shape = GRAFT_SHAPE(shape.dims[0], graft_shape_elements(shape) / shape.dims[0]);
      graft_tensor_writer_add(file, shape, values + adapter->factors[f].offset, "%s.%s.%c", prefix,
                              adapter->layer->path, GRAFT_FACTOR_LETTERS[f]);
    }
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
add_references(GraftTensorWriter *file, const GraftModel *model, const GraftBatch *batch,
               const float *references)
{
  const GraftBatchShape *shape = &batch->conditions.shape;
  gsize pixels = graft_shape_elements(graft_pixel_shape(model, shape->size, shape->batch));
  gsize all = graft_reference_offset(model, shape, shape->n_references);

  for (int i = 0; i < shape->n_references; i++) {
    GraftSize size = shape->references[i];
    gsize count = graft_latent_count(model, size), first = graft_reference_offset(model, shape, i);
    g_autofree float *latents = g_new(float, shape->batch *count);
    g_autofree char *pixels_name = g_strdup_printf("reference_pixels.%d", i);
    g_autofree char *latents_name = g_strdup_printf("reference_latents.%d", i);

    for (gsize sample = 0; sample < (gsize) shape->batch; sample++)
      memcpy(latents + sample * count, references + sample * all + first, count * sizeof(float));
    graft_tensor_writer_add_planar(file, graft_pixel_shape(model, size, shape->batch),
                                   batch->pixels + (1 + i) * pixels, pixels_name);
    graft_tensor_writer_add_planar(file, graft_latent_shape(model, size, shape->batch), latents,
                                   latents_name);
  }
}

/* The inputs that are made from these @sources alone, for the batch's first @count samples. */
static void
add_inputs(GraftTensorWriter *file, const GraftModel *model, const GraftBatch *batch, guint sources,
           int count)
{
  GRAFT_FOR_INPUTS (input, model) {
    const float *values = graft_batch_array(batch, input->port);
    GraftShape shape = graft_input_shape(model, input, &batch->conditions.shape);

    shape.dims[0] = count;
    if ((input->sources & ~sources) != 0)
      continue;
    if (input->sources == GRAFT_SOURCE_REFERENCES)
      add_references(file, model, batch, values);
    else if (input->encoder == GRAFT_NETWORK_VAE)
      graft_tensor_writer_add_planar(file, shape, values, input->port);
    else
      graft_tensor_writer_add(file, shape, values, "%s", input->port);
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

  add_inputs(file, pipeline->model, batch, GRAFT_SOURCE_REFERENCES | GRAFT_SOURCE_FIRST_FRAME,
             shape->batch);
  add_conditions(file, pipeline->model, batch);
  if (pipeline->objective != NULL)
    pipeline->objective->trace(batch, pipeline->model, file);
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
                   const GraftSampleSpec *spec, const GraftBatch *batch, const GraftImage *image,
                   GError **error)
{
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree char *path = g_build_filename(folder, "sample.safetensors", NULL);
  g_autoptr(json_t) scheduler = model->scheduler->describe_sampler(model->scheduler);
  GraftShape shape = graft_latent_shape(model, spec->shape.size, 1);

  graft_tensor_writer_add_planar(file, shape, batch->noise, "noise");
  graft_tensor_writer_add_planar(file, shape, batch->noisy, "latents");
  for (int i = 0; i < spec->shape.n_references; i++) {
    g_autofree char *name = g_strdup_printf("reference_pixels.%d", i);
    graft_tensor_writer_add_planar(file, graft_pixel_shape(model, spec->shape.references[i], 1),
                                   spec->sources.references[i], name);
  }
  if (spec->sources.first_frame != NULL)
    graft_tensor_writer_add_planar(
      file, GRAFT_SHAPE(1, spec->shape.size.height, spec->shape.size.width, 3),
      spec->sources.first_frame, "reference_pixels.0");
  add_inputs(file, model, batch, GRAFT_SOURCE_FIRST_FRAME, 1);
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
