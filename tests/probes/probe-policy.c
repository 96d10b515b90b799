/* Runs a robot policy on windows that are already encoded, as the trainer would.
 *
 *   probe-policy OUT.safetensors ADAPTER WINDOW.safetensors… -- KEY=VALUE…
 *
 * The windows form one batch, and the keys are options. OUT gets the losses with and without
 * gradients, the gradients in the adapter's layout, and unless sample-steps=0 the first window's
 * rollout.
 */
#include "lora-files/bind.h"
#include "lora-files/native-layout.h"
#include "models/policy.h"
#include "train/robot/action-loss.h"
#include "train/robot/rollout.h"
#include "train/setup/resolve.h"

#include <stdio.h>

static gsize
read_tensor(const GraftSafetensors *file, const char *name, float *to, int sample)
{
  const GraftStoredTensor *tensor = graft_safetensors_find(file, name);

  memcpy((char *) to + sample * tensor->size, tensor->data, tensor->size);
  return tensor->shape.dims[0];
}

/* Level n of upstream's 1000 lies n/999 of the way from noise to data. */
static void
put_window(GraftBatch *batch, const GraftModel *model, int sample, const GraftSafetensors *file)
{
  const GraftStoredTensor *text = graft_safetensors_find(file, "text");
  GraftEncoding encoding =
    graft_text_encoding(model, &batch->conditions.shape, (int) text->shape.dims[0]);
  GraftNoiseLevel levels[1 + GRAFT_MAX_CHUNKS];
  float numbers[1 + GRAFT_MAX_CHUNKS], joints = 0;

  read_tensor(file, "latents", batch->latents, sample);
  read_tensor(file, "noise", batch->noise, sample);
  read_tensor(file, "opening", graft_batch_array(batch, "opening_latents"), sample);
  read_tensor(file, "image", graft_batch_array(batch, "opening_rows"), sample);
  read_tensor(file, "states", graft_batch_array(batch, "states"), sample);
  read_tensor(file, "actions", graft_batch_array(batch, "clean_actions"), sample);
  read_tensor(file, "action_noise", graft_batch_array(batch, "action_noise"), sample);
  read_tensor(file, "joints", &joints, 0);
  graft_batch_put(batch, model, sample, &encoding, text->data);
  for (gsize i = 0, count = read_tensor(file, "levels", numbers, 0); i < count; i++)
    levels[i] = model->scheduler->noise_level(model->scheduler, 1 - numbers[i] / 999.0, 0);
  graft_action_loss_add_noise(batch, model, sample, levels, (int) joints);
  batch->weights[sample] = 1;
  batch->shares[sample] = 1 / (float) batch->conditions.shape.batch;
}

static gboolean
measure(GraftPipeline *pipeline, GraftBatch *batch, GraftLoraFile *file, GraftTensorWriter *out,
        GError **error)
{
  GraftShape each = GRAFT_SHAPE(batch->conditions.shape.batch);
  g_autofree float *gradients = g_new(float, pipeline->lora->elements);

  if (!graft_batch_submit(batch, pipeline, GRAFT_WORK_TRAIN,
                          graft_tensor_writer_add_new(out, each, "trained"), NULL, error) ||
      !graft_batch_submit(batch, pipeline, GRAFT_WORK_EVALUATE,
                          graft_tensor_writer_add_new(out, each, "evaluated"), NULL, error) ||
      !graft_engine_read_slot(pipeline->engine, GRAFT_SLOT_GRADIENTS, gradients, error))
    return FALSE;
  graft_tensor_writer_add(out, each, graft_batch_array(batch, "part_losses"), "action_losses");
  graft_native_layout_export(file, pipeline->model, pipeline->lora, gradients);
  return graft_lora_file_fill_writer(file, out, error);
}

static gboolean
roll_out(GraftPipeline *pipeline, const GraftOptions *options, const GraftBatch *batch,
         const GraftSafetensors *window, GraftTensorWriter *out, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *shape = &batch->conditions.shape;
  g_autofree float *negative = g_new0(float, graft_text_count(model, model->text.capacity));
  float *latents =
    graft_tensor_writer_add_new(out, graft_latent_shape(model, shape->size, 1), "latents");
  float *actions = graft_tensor_writer_add_new(out, graft_action_shape(model, shape), "actions");

  read_tensor(window, "negative_text", negative, 0);
  return graft_rollout_run(pipeline, &(GraftRolloutRequest){options, batch, negative, NULL},
                           latents, actions, error);
}

static gboolean
run(const char *path, const char *adapter, const GPtrArray *windows, GraftOptions *options,
    GError **error)
{
  gboolean rolls_out = options->sample_steps != 0;
  g_autoptr(GraftModel) model =
    graft_options_open_model(options, NULL, GRAFT_LOAD_ALL, NULL, error);
  g_autoptr(GraftDevice) device =
    model != NULL ? graft_device_open(options, GRAFT_USE_RUNNING, error) : NULL;
  g_autoptr(GraftLora) lora = device != NULL ? graft_lora_load(adapter, model, 1, error) : NULL;

  if (lora == NULL || !graft_options_resolve(options, model, device, error))
    return FALSE;
  graft_lora_set_optimizer(lora, GRAFT_OPTIMIZER_ADAMW, FALSE);

  const GraftVideoSpec *video = &model->video;
  int frames = (int) graft_safetensors_find(windows->pdata[0], "latents")->shape.dims[0];
  GraftBatchShape shape = {
    (int) windows->len,
    {video->canvas_width, video->canvas_height, 1 + (frames - 1) * video->step},
    .text_capacity = model->text.capacity};
  GraftPlanSettings settings = {.recomputed_blocks =
                                  options->recompute == GRAFT_TOGGLE_ON ? GRAFT_ALL_BLOCKS : 0};
  g_autoptr(GraftPipeline) pipeline = graft_pipeline_new(model, device, lora, settings);
  g_autoptr(GraftBatch) batch = graft_batch_new(model, shape, FALSE);
  g_autoptr(GraftLoraFile) gradients = graft_lora_file_new();
  g_autoptr(GraftTensorWriter) out = graft_tensor_writer_new();

  pipeline->objective = &graft_action_objective;
  pipeline->objective->add_arrays(batch, model);
  for (int sample = 0; sample < shape.batch; sample++)
    put_window(batch, model, sample, windows->pdata[sample]);
  return graft_pipeline_plan(pipeline, (GraftWork){GRAFT_WORK_TRAIN, shape}, error) != NULL &&
         graft_pipeline_plan(pipeline, (GraftWork){GRAFT_WORK_EVALUATE, shape}, error) != NULL &&
         (!rolls_out || graft_rollout_plan(pipeline, shape.size, error)) &&
         graft_pipeline_start(pipeline, NULL, error) &&
         measure(pipeline, batch, gradients, out, error) &&
         (!rolls_out || roll_out(pipeline, options, batch, windows->pdata[0], out, error)) &&
         graft_tensor_writer_save(out, path, error);
}

int
main(int argc, char **argv)
{
  g_autoptr(GPtrArray) windows =
    g_ptr_array_new_with_free_func((GDestroyNotify) graft_safetensors_free);
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GError) error = NULL;
  int at = 3;

  for (; at < argc && !g_str_equal(argv[at], "--") && error == NULL; at++)
    g_ptr_array_add(windows, graft_safetensors_open(argv[at], &error));
  for (at++; at < argc && error == NULL; at++) {
    g_auto(GStrv) setting = g_strsplit(argv[at], "=", 2);
    graft_options_set_key(options, setting[0], setting[1], &error);
  }
  if (error == NULL && windows->len > 0 && run(argv[1], argv[2], windows, options, &error))
    return 0;
  g_printerr("%s\n", error != NULL ? error->message : "no windows");
  return 1;
}
