#include "train/requests.h"

#include "base/file.h"
#include "lora-files/bind.h"
#include "nn/lora-transfer.h"
#include "runs/run-folder.h"
#include "train/generation.h"

#include <glib/gstdio.h>

GraftDigest
graft_request_model(const GraftOptions *request)
{
  GraftDigest digest = {0};

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    if (option->group == GRAFT_GROUP_MODEL || g_str_has_prefix(option->key, "preview-")) {
      g_autofree char *value = graft_options_get(request, option);

      digest = graft_digest_add_text(digest, value);
    }
  }
  return digest;
}

GraftDigest
graft_request_shape(const GraftOptions *request)
{
  int sizes[] = {request->resolution, MAX(request->frames, 1)};
  return graft_digest(sizes, sizeof sizes);
}

/* Not by its name, so that a run folder can move. */
static GraftDigest
add_file(GraftDigest digest, const char *path)
{
  GStatBuf status = {0};

  if (g_stat(path, &status) != 0)
    return graft_digest_add_text(digest, path);

  gint64 marks[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                    (gint64) status.st_ino};
  return graft_digest_add(digest, marks, sizeof marks);
}

GraftDigest
graft_request_lora(const GraftOptions *request)
{
  double strength = request->lora != NULL ? request->lora_strength : 0;
  GraftDigest digest = graft_digest(&strength, sizeof strength);

  return request->lora != NULL && strength != 0 ? add_file(digest, request->lora) : digest;
}

GraftDigest
graft_request_sources(const GraftOptions *request)
{
  GraftDigest digest = {0};

  for (char **path = request->references; *path != NULL; path++)
    digest = add_file(digest, *path);
  return digest;
}

GraftPrompt *
graft_request_prompt(const GraftOptions *request, GError **error)
{
  GraftPrompt *prompt = graft_prompt_parse(request->prompt != NULL ? request->prompt : "", error);

  if (prompt != NULL)
    graft_prompt_fill(prompt, &(GraftPrompt){.negative = request->negative_prompt,
                                             .steps = MAX(request->sample_steps, 0),
                                             .guidance = request->guidance,
                                             .has_seed = TRUE,
                                             .seed = request->seed});
  return prompt;
}

GStrv
graft_request_references(const GraftOptions *run)
{
  return run->references[0] != NULL || run->output == NULL ? g_strdupv(run->references)
                                                           : graft_run_list_sources(run);
}

static void
cancel_other(GCancellable *cancellable, gpointer other)
{
  g_cancellable_cancel(other);
}

GraftServing
graft_serving_start(const GraftCommand *command, const GraftChannel *channel)
{
  GraftServing serving = {command, *channel, .job = channel->progress.cancellable};
  GCancellable *either = serving.channel.progress.cancellable = g_cancellable_new();

  serving.handlers[0] = g_cancellable_connect(serving.job, G_CALLBACK(cancel_other), either, NULL);
  serving.handlers[1] =
    g_cancellable_connect(command->cancellable, G_CALLBACK(cancel_other), either, NULL);
  return serving;
}

void
graft_serving_clear(GraftServing *self)
{
  g_cancellable_disconnect(self->job, self->handlers[0]);
  g_cancellable_disconnect(self->command->cancellable, self->handlers[1]);
  g_object_unref(self->channel.progress.cancellable);
  g_clear_pointer(&self->lora, graft_lora_free);
  g_free(self->lora_path);
}

static gboolean
load_at(GraftServing *self, const char *path, const GraftModel *model, double strength,
        GError **error)
{
  g_clear_pointer(&self->lora, graft_lora_free);
  g_free(self->lora_path);
  self->lora_path = g_strdup(path);
  self->lora_strength = strength;
  return path == NULL || (self->lora = graft_lora_load(path, model, strength, error)) != NULL;
}

gboolean
graft_serving_load(GraftServing *self, const GraftOptions *request, const GraftModel *model,
                   double *strength, GError **error)
{
  const char *path = request->lora_strength != 0 ? request->lora : NULL;

  *strength = request->lora_strength;
  if ((self->lora == NULL || g_strcmp0(path, self->lora_path) != 0) &&
      !load_at(self, path, model, 1, error))
    return FALSE;
  if (self->lora == NULL || graft_lora_is_linear(self->lora))
    return TRUE;
  *strength = 1;
  return self->lora_strength == request->lora_strength ||
         load_at(self, path, model, request->lora_strength, error);
}

void
graft_serving_upload(GraftSampler *sampler, const float *values)
{
  GraftPipeline *pipeline = sampler->pipeline;

  graft_engine_write_slot(pipeline->engine, graft_lora_result_slot(pipeline->lora), values);
  GRAFT_FOR_EACH (const GraftAdapter, adapter, pipeline->lora->adapters) {
    const GraftNetwork *network = graft_layer_network(pipeline->model, adapter->layer);

    if (network == NULL || network->role != GRAFT_NETWORK_DENOISER)
      g_clear_pointer(&sampler->embeddings, g_hash_table_unref);
  }
}

gboolean
graft_serving_encode(const GraftServing *self, guint first, GraftSampler *sampler, GError **error)
{
  const GPtrArray *requests = self->command->requests;
  const GraftOptions *request = requests->pdata[first];
  g_autoptr(GPtrArray) prompts = g_ptr_array_new_with_free_func((GDestroyNotify) graft_prompt_free);

  for (guint i = first; i < requests->len; i++) {
    const GraftOptions *other = requests->pdata[i];
    GraftPrompt *prompt =
      g_strcmp0(other->lora, request->lora) == 0 && other->lora_strength == request->lora_strength
        ? graft_request_prompt(other, NULL)
        : NULL;

    if (prompt != NULL)
      g_ptr_array_add(prompts, prompt);
  }
  return graft_sampler_add_prompts(sampler, prompts, self->channel.progress.cancellable, error);
}

static gboolean
save(const GraftImage *image, const GraftOptions *options, const char *path, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path);

  return (g_file_test(folder, G_FILE_TEST_IS_DIR) || graft_folder_make(folder, error)) &&
         graft_sample_save(image, options, path, error);
}

GraftImage *
graft_serving_generate(GraftServing *self, guint index, GraftSampler *sampler, GError **error)
{
  const GraftOptions *request = self->command->requests->pdata[index];
  g_autoptr(GraftPrompt) prompt = graft_request_prompt(request, error);
  GraftEvent about = {GRAFT_EVENT_CELL, .index = (int) index, .path = request->output};

  if (prompt == NULL || !graft_serving_encode(self, index, sampler, error))
    return NULL;

  g_autoptr(GraftImage) image = graft_generate(sampler, &self->channel, about, prompt, NULL, error);
  if (image == NULL ||
      (request->output != NULL && !save(image, sampler->options, request->output, error)))
    return NULL;
  return g_steal_pointer(&image);
}

void
graft_serving_answer(const GraftServing *self, guint index, GraftImage *image, const GError *error)
{
  const GraftOptions *request = self->command->requests->pdata[index];

  if (!graft_error_is_cancelled(error))
    graft_channel_send(&self->channel, (GraftEvent){GRAFT_EVENT_CELL, .index = (int) index,
                                                    .image = image, .path = request->output,
                                                    .text = error != NULL ? error->message : NULL});
}

/* A run has plans and memory for its own samples, and for no others. */
static gboolean
has_plans_for(const GraftValidator *validator, const GraftOptions *request)
{
  const GraftSetup *setup = validator->setup;
  g_autoptr(GraftPrompt) prompt = graft_request_prompt(request, NULL);
  g_auto(GStrv) references = graft_request_references(setup->options);

  return validator->sampler.spec != NULL && setup->extras.carried == NULL && prompt != NULL &&
         graft_digest_equal(graft_request_model(request), graft_request_model(setup->options)) &&
         graft_digest_equal(graft_request_shape(request), graft_request_shape(setup->options)) &&
         g_strv_equal((const char *const *) references,
                      (const char *const *) request->references) &&
         graft_sampler_has_planned(&validator->sampler, prompt);
}

static void
serve_one(GraftServing *self, guint index, GraftValidator *validator)
{
  const GraftOptions *request = self->command->requests->pdata[index];
  g_autoptr(GError) error = NULL;
  g_autofree float *values = NULL;
  g_autoptr(GraftImage) image = NULL;
  double strength = 1;

  if (has_plans_for(validator, request) &&
      graft_serving_load(self, request, validator->setup->model, &strength, &error))
    values = graft_lora_transfer(validator->setup->lora, self->lora, strength);
  if (values == NULL && error == NULL) {
    graft_channel_send(&self->channel, (GraftEvent){GRAFT_EVENT_CELL_DECLINED, .index = (int) index,
                                                    .path = request->output});
    return;
  }
  if (values != NULL) {
    graft_serving_upload(&validator->sampler, values);
    image = graft_serving_generate(self, index, &validator->sampler, &error);
  }
  graft_serving_answer(self, index, image, error);
}

gboolean
graft_serve_in_training(GraftValidator *validator, const GraftCommand *command, GError **error)
{
  const GraftSetup *setup = validator->setup;
  g_auto(GraftServing) serving = graft_serving_start(command, validator->channel);
  GraftSlot slot = graft_lora_result_slot(setup->lora);
  g_autofree float *own = g_new(float, setup->lora->elements);

  if (!graft_engine_read_slot(setup->pipeline->engine, slot, own, error))
    return FALSE;
  for (guint i = 0; i < command->requests->len &&
                    !g_cancellable_is_cancelled(serving.channel.progress.cancellable);
       i++)
    serve_one(&serving, i, validator);
  graft_serving_upload(&validator->sampler, own);
  graft_pipeline_evict_encoders(setup->pipeline);
  return graft_engine_wait(setup->pipeline->engine, error);
}
