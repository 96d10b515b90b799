#include "train/trace.h"

#include "base/format.h"

/* A convolution's factors are flattened to matrices. */
static GraftShape
as_matrix(GraftShape shape)
{
  return GRAFT_SHAPE(shape.dims[0], graft_shape_elements(shape) / shape.dims[0]);
}

/* The file borrows @values. */
static void
add_plane(GraftTensorWriter *file, const GraftPipeline *pipeline, const float *values,
          const char *prefix)
{
  for (guint i = 0; i < pipeline->lora->adapters->len; i++) {
    const GraftAdapter *adapter = pipeline->lora->adapters->pdata[i];

    graft_tensor_writer_add(file, as_matrix(adapter->a.shape), values + adapter->a.offset,
                            "%s.%s.A", prefix, adapter->layer->path);
    graft_tensor_writer_add(file, as_matrix(adapter->b.shape), values + adapter->b.offset,
                            "%s.%s.B", prefix, adapter->layer->path);
  }
}

static void
set_json(GraftTensorWriter *file, const char *key, const json_t *value)
{
  g_autofree char *text = graft_json_to_text(value);
  graft_tensor_writer_set(file, key, "%s", text);
}

gboolean
graft_trace_step(const char *folder, int step, const GraftBatch *batch, double loss,
                 float loss_scale, GraftPipeline *pipeline, GError **error)
{
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree char *path = g_strdup_printf("%s/step-%d.safetensors", folder, step);
  g_autoptr(json_t) captions = json_array();
  const GraftAdapter *first = pipeline->lora->adapters->pdata[0];
  GraftShape latent = graft_latent_shape(pipeline->model, batch->size, batch->count);
  g_autofree float *masters = g_new(float, pipeline->lora->elements);
  g_autofree float *gradients = g_new(float, pipeline->lora->elements);
  float mean_loss = (float) loss;

  if (!graft_engine_read_plane(pipeline->engine, GRAFT_PLANE_MASTERS, masters, error) ||
      !graft_engine_read_plane(pipeline->engine, GRAFT_PLANE_GRADIENTS, gradients, error))
    return FALSE;
  for (gint64 i = 0; i < pipeline->lora->elements; i++)
    gradients[i] /= loss_scale;

  graft_tensor_writer_add_planar(
    file, GRAFT_SHAPE(batch->count, batch->size.height, batch->size.width, 3), batch->pixels,
    "pixels");
  graft_tensor_writer_add_planar(file, latent, batch->latents, "latents");
  graft_tensor_writer_add_planar(file, latent, batch->mean, "latent_mean");
  graft_tensor_writer_add_planar(file, latent, batch->noise, "noise");
  graft_tensor_writer_add(file, GRAFT_SHAPE(batch->count), batch->timesteps, "timesteps");
  graft_tensor_writer_add(file, GRAFT_SHAPE(batch->count), batch->weights, "loss_weights");
  graft_tensor_writer_add(file, GRAFT_SHAPE(1), &mean_loss, "loss");

  for (int i = 0; i < batch->count; i++)
    json_array_append_new(captions, graft_json_string(batch->captions[i]));
  set_json(file, "captions", captions);
  graft_tensor_writer_set(file, "scale", "%s", graft_format_float(first->scale).text);

  add_plane(file, pipeline, masters, "lora");
  add_plane(file, pipeline, gradients, "grad");
  return graft_tensor_writer_save(file, path, error);
}

gboolean
graft_trace_sample(const char *folder, const GraftModel *model, const GraftOptions *options,
                   const float *noise, const float *latents, GError **error)
{
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree char *path = g_build_filename(folder, "sample.safetensors", NULL);
  g_autoptr(json_t) scheduler = model->objective->describe_sampler(model->objective);
  GraftShape shape =
    graft_latent_shape(model, (GraftSize){options->resolution, options->resolution}, 1);

  graft_tensor_writer_add_planar(file, shape, noise, "noise");
  graft_tensor_writer_add_planar(file, shape, latents, "latents");
  graft_tensor_writer_set(file, "scheduler_class", "%s",
                          graft_json_get_string(scheduler, "_class_name"));
  json_object_del(scheduler, "_class_name");
  set_json(file, "scheduler_config", scheduler);
  graft_tensor_writer_set(file, "guidance_scale", "%s",
                          graft_format_double(options->guidance).text);
  graft_tensor_writer_set(file, "steps", "%d", options->sample_steps);
  return graft_tensor_writer_save(file, path, error);
}
