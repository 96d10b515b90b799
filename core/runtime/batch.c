#include "runtime/batch.h"

static void *
allocate(GraftBatch *batch, gsize each)
{
  g_ptr_array_add(batch->memory, g_malloc0_n(batch->conditions.shape.batch, MAX(each, 1)));
  return batch->memory->pdata[batch->memory->len - 1];
}

float *
graft_batch_add_array(GraftBatch *batch, const char *name, gsize count)
{
  float *array = allocate(batch, count * sizeof(float));

  g_array_append_vals(batch->ports, &(GraftPort){name, array, array}, 1);
  return array;
}

float *
graft_batch_array(const GraftBatch *batch, const char *name)
{
  for (const GraftPort *port = &g_array_index(batch->ports, GraftPort, 0); port->name != NULL;
       port++)
    if (g_str_equal(port->name, name))
      return port->output;
  return NULL;
}

static gsize
count_each(const GraftModel *model, const GraftInput *input, const GraftBatchShape *shape)
{
  return graft_shape_elements(graft_input_shape(model, input, shape)) / shape->batch;
}

GraftBatch *
graft_batch_new(const GraftModel *model, GraftBatchShape most, gboolean keeps_pixels)
{
  GraftBatch *batch = g_new0(GraftBatch, 1);
  gsize latents = graft_latent_count(model, most.size),
        pixels = graft_pixel_channels(model) * graft_size_pixels(most.size);

  batch->conditions.shape = most;
  batch->ports = g_array_new(TRUE, TRUE, sizeof(GraftPort));
  batch->memory = g_ptr_array_new_with_free_func(g_free);
  GRAFT_FOR_INPUTS (input, model)
    graft_batch_add_array(batch, input->port, count_each(model, input, &most));
  batch->noisy = graft_batch_array(batch, "latents");
  batch->text = graft_batch_array(batch, "text");
  batch->pooled = graft_batch_add_array(batch, "pooled", model->text.pooled_width);
  batch->modulations = graft_batch_add_array(batch, "modulations", model->modulation_width);
  batch->target = graft_batch_add_array(batch, "target", latents);
  batch->weights = graft_batch_add_array(batch, "weights", 1);
  batch->mask_roots = graft_batch_add_array(batch, "mask_roots", latents);
  batch->shares = graft_batch_add_array(batch, "shares", 1);
  batch->mean = graft_batch_add_array(batch, "mean", latents);
  batch->latents = graft_batch_add_array(batch, "clean", latents);
  batch->noise = graft_batch_add_array(batch, "noise", latents);
  batch->conditions.info = batch->info = allocate(batch, sizeof(GraftSampleInfo));
  batch->captions = allocate(batch, sizeof(char *));
  batch->pixels =
    keeps_pixels ? allocate(batch, sizeof(float) * (1 + most.n_references) * pixels) : NULL;
  return batch;
}

void
graft_batch_free(GraftBatch *batch)
{
  g_array_unref(batch->ports);
  g_ptr_array_unref(batch->memory);
  g_free(batch);
}

void
graft_batch_put(GraftBatch *batch, const GraftModel *model, int sample,
                const GraftEncoding *encoding, const float *result)
{
  const GraftBatchShape *shape = &batch->conditions.shape;
  gsize each = count_each(model, encoding->input, shape), pooled = model->text.pooled_width;
  float *row = graft_batch_array(batch, encoding->input->port) + sample * each;

  if (graft_encodes_text(encoding)) {
    batch->info[sample].text_length = encoding->length;
    memset(batch->pooled + sample * pooled, 0, pooled * sizeof(float));
    memset(row, 0, each * sizeof(float));
    if (result == NULL)
      return;
    memcpy(batch->pooled + sample * pooled, result, pooled * sizeof(float));
    memcpy(row, result + pooled, (encoding->count - pooled) * sizeof(float));
  } else if (encoding->input->sources == GRAFT_SOURCE_REFERENCES) {
    graft_posterior_means(model, result, encoding->count / 2,
                          row + graft_reference_offset(model, shape, encoding->reference));
  } else {
    memcpy(row, result, each * sizeof(float));
  }
}

gboolean
graft_batch_submit(const GraftBatch *batch, GraftPipeline *pipeline, GraftWorkKind kind,
                   float *results, GCancellable *cancellable, GError **error)
{
  guint64 key = kind == GRAFT_WORK_TRAIN
                  ? graft_lora_dropout_key(pipeline->lora, batch->index, batch->is_class)
                  : 0;
  GraftPort more[] = {
    {"dropout", .input = &key}, {"prediction", .output = results}, {"losses", .output = results}};
  g_autoptr(GArray) ports =
    g_array_append_vals(g_array_copy(batch->ports), more, G_N_ELEMENTS(more));

  return graft_pipeline_submit(pipeline, kind, &batch->conditions,
                               &g_array_index(ports, GraftPort, 0), cancellable, error);
}
