#include "runtime/batch.h"

#include "models/policy.h"

static void *
allocate(GraftBatch *batch, gsize each)
{
  g_ptr_array_add(batch->memory, g_malloc0_n(batch->conditions.shape.batch, MAX(each, 1)));
  return batch->memory->pdata[batch->memory->len - 1];
}

static void
allocate_motion(GraftBatch *batch, const GraftModel *model)
{
  GraftBatchMotion *motion = &batch->motion;
  float **like_actions[] = {&motion->actions, &motion->noise, &motion->noisy, &motion->target,
                            &motion->roots};
  gsize chunks = graft_count_chunks(model, &batch->conditions.shape);

  for (gsize i = 0; i < G_N_ELEMENTS(like_actions); i++)
    *like_actions[i] = allocate(batch, sizeof(float) * chunks * model->video.chunk_actions *
                                         model->video.action_width);
  motion->states = allocate(batch, sizeof(float) * chunks * model->video.state_width);
  motion->losses = allocate(batch, sizeof(float));
}

GraftBatch *
graft_batch_new(const GraftModel *model, GraftBatchShape most, gboolean keeps_pixels)
{
  GraftBatch *batch = g_new0(GraftBatch, 1);
  float **like_latents[] = {&batch->noisy,   &batch->target, &batch->mean,
                            &batch->latents, &batch->noise,  &batch->mask_roots};
  gsize pixels = 3 * graft_size_pixels(most.size);

  batch->conditions.shape = most;
  batch->memory = g_ptr_array_new_with_free_func(g_free);
  for (gsize i = 0; i < G_N_ELEMENTS(like_latents); i++)
    *like_latents[i] = allocate(batch, sizeof(float) * graft_latent_count(model, most.size));
  batch->conditions.info = batch->info = allocate(batch, sizeof(GraftSampleInfo));
  batch->references =
    allocate(batch, sizeof(float) * graft_reference_offset(model, &most, most.n_references));
  batch->text = allocate(batch, sizeof(float) * most.text_capacity * model->text.width);
  batch->pooled = allocate(batch, sizeof(float) * model->text.pooled_width);
  batch->modulations = allocate(batch, sizeof(float) * model->modulation_width);
  if (graft_model_has_first_frame(model)) {
    batch->first_frame_latents =
      allocate(batch, sizeof(float) * graft_latent_count(model, most.size));
    batch->first_frame_rows =
      allocate(batch, sizeof(float) * model->first_frame.rows * model->first_frame.width);
  }
  if (graft_model_acts(model))
    allocate_motion(batch, model);
  batch->weights = allocate(batch, sizeof(float));
  batch->shares = allocate(batch, sizeof(float));
  batch->captions = allocate(batch, sizeof(char *));
  batch->pixels =
    keeps_pixels ? allocate(batch, sizeof(float) * (1 + most.n_references) * pixels) : NULL;
  return batch;
}

void
graft_batch_free(GraftBatch *batch)
{
  g_ptr_array_unref(batch->memory);
  g_free(batch);
}

void
graft_batch_put_text(GraftBatch *batch, const GraftModel *model, int slot, const float *encoded,
                     int length)
{
  gsize width = model->text.width, room = batch->conditions.shape.text_capacity * width;
  gsize pooled = model->text.pooled_width;

  batch->info[slot].text_length = length;
  memset(batch->pooled + slot * pooled, 0, pooled * sizeof(float));
  memset(batch->text + slot * room, 0, room * sizeof(float));
  if (encoded != NULL) {
    memcpy(batch->pooled + slot * pooled, encoded, pooled * sizeof(float));
    memcpy(batch->text + slot * room, encoded + pooled, length * width * sizeof(float));
  }
}

void
graft_batch_put_reference(GraftBatch *batch, const GraftModel *model, int slot, int index,
                          const float *posterior)
{
  const GraftBatchShape *shape = &batch->conditions.shape;
  gsize channels = model->latents.channels,
        count = graft_latent_count(model, shape->references[index]);
  float *means = batch->references +
                 slot * graft_reference_offset(model, shape, shape->n_references) +
                 graft_reference_offset(model, shape, index);

  for (gsize at = 0; at < count; at += channels)
    memcpy(means + at, posterior + 2 * at, channels * sizeof(float));
}

void
graft_batch_put_first_frame(GraftBatch *batch, const GraftModel *model, int slot,
                            const float *first_frame)
{
  gsize latents = graft_latent_count(model, batch->conditions.shape.size),
        rows = (gsize) model->first_frame.rows * model->first_frame.width;

  memcpy(batch->first_frame_latents + slot * latents, first_frame, latents * sizeof(float));
  memcpy(batch->first_frame_rows + slot * rows, first_frame + latents, rows * sizeof(float));
}

gboolean
graft_batch_submit(const GraftBatch *batch, GraftPipeline *pipeline, GraftWorkKind kind,
                   float *results, GCancellable *cancellable, GError **error)
{
  guint64 key = kind == GRAFT_WORK_TRAIN
                  ? graft_lora_dropout_key(pipeline->lora, batch->index, batch->is_class)
                  : 0;
  GraftPort ports[] = {
    {"latents", .input = batch->noisy},
    {"references", .input = batch->references},
    {"text", .input = batch->text},
    {"pooled", .input = batch->pooled},
    {"target", .input = batch->target},
    {"weights", .input = batch->weights},
    {"mask_roots", .input = batch->mask_roots},
    {"shares", .input = batch->shares},
    {"dropout", .input = &key},
    {"prediction", .output = results},
    {"losses", .output = results},
    {"adaptations", .input = batch->modulations},
    {"opening_latents", .input = batch->first_frame_latents},
    {"opening_rows", .input = batch->first_frame_rows},
    {"clean", .input = batch->latents},
    {"states", .input = batch->motion.states},
    {"actions", .input = batch->motion.noisy},
    {"action_target", .input = batch->motion.target},
    {"action_roots", .input = batch->motion.roots},
    {"action_losses", .output = batch->motion.losses},
    {0},
  };

  return graft_pipeline_submit(pipeline, kind, &batch->conditions, ports, cancellable, error);
}
