#include "tools/bench-session.h"

#include "nn/lora-transfer.h"
#include "train/setup/resolve.h"

#define IDLE_POLL (20 * G_TIME_SPAN_MILLISECOND)

struct GraftBenchSession {
  GraftDigest model_key;
  GraftDevice *device;
  GraftModel *model;

  GraftDigest plan_key;
  GraftOptions *options; /* resolved, of the request that it was planned for */
  GraftExtras extras;
  GraftLora *lora; /* whose adapters the plans have, or NULL */
  GraftPipeline *pipeline, *view;
  GraftSampleSpec *spec;
  GraftSampler sampler;
  GraftDigest uploaded; /* tells the LoRA on the device from any other */

  GraftBenchCosts costs;
};

GraftBenchSession *
graft_bench_session_new(void)
{
  return g_new0(GraftBenchSession, 1);
}

static void
drop_plans(GraftBenchSession *self)
{
  self->costs = graft_bench_session_costs(self);
  graft_sampler_clear(&self->sampler);
  self->sampler = (GraftSampler){0};
  self->uploaded = (GraftDigest){0};
  g_clear_pointer(&self->view, graft_pipeline_free);
  g_clear_pointer(&self->pipeline, graft_pipeline_free);
  g_clear_pointer(&self->spec, graft_sample_spec_free);
  g_clear_pointer(&self->lora, graft_lora_free);
  graft_extras_clear(&self->extras);
  g_clear_pointer(&self->options, graft_options_free);
}

static void
unload(GraftBenchSession *self)
{
  drop_plans(self);
  g_clear_pointer(&self->model, graft_model_free);
  g_clear_pointer(&self->device, graft_device_free);
}

void
graft_bench_session_free(GraftBenchSession *self)
{
  unload(self);
  g_free(self);
}

GraftBenchCosts
graft_bench_session_costs(const GraftBenchSession *self)
{
  GraftBenchCosts costs = self->costs;

  costs.denoising += self->sampler.denoising_seconds;
  costs.decoding += self->sampler.decoding_seconds;
  return costs;
}

static double
seconds_since(gint64 start)
{
  return (double) (g_get_monotonic_time() - start) / G_USEC_PER_SEC;
}

static gboolean
load_model(GraftBenchSession *self, GraftServing *serving, const GraftOptions *request,
           GError **error)
{
  gint64 start = g_get_monotonic_time();

  if (self->model != NULL && graft_digest_equal(self->model_key, graft_request_model(request)))
    return TRUE;
  g_clear_pointer(&serving->lora, graft_lora_free); /* it has the old model's layers */
  unload(self);
  self->model_key = graft_request_model(request);
  self->device = graft_device_open(request, GRAFT_USE_RUNNING, error);
  if (self->device == NULL)
    return FALSE;
  self->model = graft_options_open_model(request, self->device, GRAFT_LOAD_ALL,
                                         &serving->channel.progress, error);
  self->costs.models++;
  self->costs.loading += seconds_since(start);
  return self->model != NULL;
}

static GraftDigest
plan_key(const GraftOptions *request)
{
  GraftDigest parts[] = {graft_request_shape(request), graft_request_sources(request)};
  return graft_digest(parts, sizeof parts);
}

/* Samples come from the same networks as in training, but for its training adapter. */
static gboolean
resolve(GraftBenchSession *self, const GraftOptions *request, const GraftProgress *progress,
        GError **error)
{
  GraftOptions *options = self->options = graft_options_copy(request);
  const GraftTask *task = graft_task_of(self->model);

  g_clear_pointer(&options->training_adapter, g_free);
  g_clear_pointer(&options->negative_prompt, g_free); /* each request has its own */
  graft_options_set_key(options, "sample-prompt", "any", NULL);
  options->sample_every = 1;
  options->guidance = options->sample_steps = GRAFT_AUTO;
  return (task->check_prompting == NULL || task->check_prompting(self->model, error)) &&
         graft_extras_open(&self->extras, options, self->model, GRAFT_LOAD_ALL, progress, error) &&
         graft_options_resolve(options, self->model, self->device, error);
}

static gboolean
make_sampler(GraftBenchSession *self, GError **error)
{
  const GraftExtras *extras = &self->extras;

  self->pipeline =
    graft_pipeline_new(self->model, self->device, self->lora, (GraftPlanSettings){0});
  self->pipeline->keeps_weights_apart |= graft_lora_prevents_stacking(extras->preview);
  self->view = graft_pipeline_new_view(
    self->pipeline, extras->preview_model != NULL ? extras->preview_model : self->model,
    (GraftFrozenLoras){{extras->preview}});
  self->spec = graft_sample_spec_new(self->options, self->model, NULL, error);
  self->sampler = (GraftSampler){self->view, self->options, .spec = self->spec};
  if (self->spec != NULL && self->spec->sources.first_frame != NULL &&
      self->options->references[0] == NULL)
    return graft_sample_spec_refuse_first_frames(self->model, error);
  return self->spec != NULL;
}

/* For request @first, and for the sizes of those after it. The plans take serving->lora. */
static gboolean
plan(GraftBenchSession *self, GraftServing *serving, guint first, GError **error)
{
  const GPtrArray *requests = serving->command->requests;
  const GraftProgress *progress = &serving->channel.progress;

  drop_plans(self);
  self->plan_key = plan_key(requests->pdata[first]);
  self->lora = g_steal_pointer(&serving->lora);
  self->costs.pipelines++;
  if (!resolve(self, requests->pdata[first], progress, error) || !make_sampler(self, error))
    return FALSE;
  for (guint i = first; i < requests->len; i++) {
    g_autoptr(GraftPrompt) prompt = graft_request_prompt(requests->pdata[i], NULL);

    if (prompt != NULL &&
        !graft_sampler_plan_prompt(&self->sampler, prompt, i == first ? error : NULL) && i == first)
      return FALSE;
  }
  return graft_start_sampling(self->pipeline, self->options, progress, error);
}

/* Puts the request's LoRA on the device, if the plans suit it. */
static gboolean
upload(GraftBenchSession *self, const GraftLora *lora, double strength)
{
  if (self->lora == NULL)
    return lora == NULL;

  g_autofree float *values = graft_lora_transfer(self->lora, lora, strength);
  if (values != NULL)
    graft_serving_upload(&self->sampler, values);
  return values != NULL;
}

static gboolean
prepare(GraftBenchSession *self, GraftServing *serving, guint index, gboolean *is_new,
        GError **error)
{
  const GraftOptions *request = serving->command->requests->pdata[index];
  g_autoptr(GraftPrompt) prompt = graft_request_prompt(request, error);
  double strength = 1;

  if (prompt == NULL || !load_model(self, serving, request, error))
    return FALSE;

  GraftDigest lora = graft_request_lora(request);
  gboolean has_plans = self->pipeline != NULL &&
                       graft_digest_equal(self->plan_key, plan_key(request)) &&
                       graft_sampler_has_planned(&self->sampler, prompt);

  if (has_plans && graft_digest_equal(lora, self->uploaded))
    return TRUE;
  if (!graft_serving_load(serving, request, self->model, &strength, error))
    return FALSE;
  *is_new = !has_plans || !upload(self, serving->lora, strength);
  if (*is_new) {
    gint64 start = g_get_monotonic_time();

    if (!plan(self, serving, index, error)) {
      drop_plans(self);
      return FALSE;
    }
    upload(self, self->lora, strength);
    self->costs.loading += seconds_since(start);
  }
  self->uploaded = lora;
  return TRUE;
}

GraftImage *
graft_bench_session_serve(GraftBenchSession *self, GraftServing *serving, guint index,
                          GError **error)
{
  gboolean is_new = FALSE;

  if (!prepare(self, serving, index, &is_new, error))
    return NULL;
  if (is_new && (!graft_serving_encode(serving, index, &self->sampler, error) ||
                 !graft_pipeline_pin(self->pipeline, &serving->channel.progress, error))) {
    drop_plans(self);
    return NULL;
  }
  return graft_serving_generate(serving, index, &self->sampler, error);
}

static void
serve_command(GraftBenchSession *session, const GraftCommand *command, const GraftChannel *channel)
{
  g_auto(GraftServing) serving = graft_serving_start(command, channel);

  for (guint i = 0; i < command->requests->len &&
                    !g_cancellable_is_cancelled(serving.channel.progress.cancellable);
       i++) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GraftImage) image = graft_bench_session_serve(session, &serving, i, &error);

    graft_serving_answer(&serving, i, image, error);
  }
}

GraftEvent *
graft_serve(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GraftBenchSession) session = graft_bench_session_new();

  while (!g_cancellable_set_error_if_cancelled(channel->progress.cancellable, error)) {
    g_autoptr(GraftCommand) command = g_async_queue_timeout_pop(channel->commands, IDLE_POLL);

    if (command != NULL && command->kind == GRAFT_COMMAND_REQUEST)
      serve_command(session, command, channel);
  }
  return NULL;
}
