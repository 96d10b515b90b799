#include "train/robot/rollout.h"

#include "models/policy.h"

/* The instruction's way through the denoiser, or the negative prompt's. */
typedef struct {
  const float *text;
  GHashTable *cache;      /* by name: room for all the frames that will be observed */
  float *video, *actions; /* the last prediction */
} Branch;

typedef struct {
  GraftPipeline *pipeline;
  const GraftModel *model;
  const GraftRolloutRequest *request;
  Branch branches[2];
  int n_branches;
  int frames, chunks;                   /* of the window's latents */
  gsize in_frame, in_video, in_actions; /* floats in a frame, and in each part of a chunk */
} Rollout;

static void
rollout_clear(Rollout *self)
{
  for (int i = 0; i < self->n_branches; i++) {
    g_hash_table_unref(self->branches[i].cache);
    g_free(self->branches[i].video);
    g_free(self->branches[i].actions);
  }
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rollout, rollout_clear)

const char *
graft_rollout_negative_prompt(const GraftModel *model, const GraftOptions *options)
{
  if (options->guidance <= 1)
    return NULL;
  return options->negative_prompt != NULL ? options->negative_prompt
                                          : model->family->policy->negative_prompt;
}

/* Chunk 0 is the first frame. */
static GraftBatchShape
shape_of(const GraftModel *model, GraftSize size, GraftRolloutPass pass, int chunk)
{
  int length = chunk > 0 ? graft_chunk_length(model) : 1;

  size.frames = length > 1 ? 1 + (length - 1) * model->video.step : 0;
  return (GraftBatchShape){1, size, model->text.capacity, .pass = pass,
                           .past = chunk > 0 ? 1 + (chunk - 1) * length : 0};
}

static int
count_chunks(const GraftModel *model, GraftSize size)
{
  return graft_count_chunks(model, &(GraftBatchShape){.size = size});
}

gboolean
graft_rollout_plan(GraftPipeline *pipeline, GraftSize size, GError **error)
{
  const GraftModel *model = pipeline->model;

  for (int chunk = 1; chunk <= count_chunks(model, size); chunk++) {
    GraftWork observing = {GRAFT_WORK_PREDICT,
                           shape_of(model, size, GRAFT_ROLLOUT_OBSERVE, chunk - 1)},
              acting = {GRAFT_WORK_PREDICT, shape_of(model, size, GRAFT_ROLLOUT_ACT, chunk)};

    if (graft_pipeline_plan(pipeline, observing, error) == NULL ||
        graft_pipeline_plan(pipeline, acting, error) == NULL)
      return FALSE;
  }
  return graft_pipeline_plan(pipeline, graft_image_work(GRAFT_WORK_DECODE_IMAGE, size), error) !=
         NULL;
}

/* The new keys and values go right behind those in the KV cache. */
static void
add_cache_ports(const Rollout *self, Branch *branch, const GraftBatchShape *shape,
                const GraftPlan *plan, GArray *ports)
{
  gsize room = self->frames - graft_chunk_length(self->model);

  GRAFT_FOR_EACH (const GraftTensor, tensor, plan->graph->tensors) {
    GraftPort port = {.name = tensor->port};

    if (port.name != NULL && g_str_has_prefix(port.name, GRAFT_PORT_PAST)) {
      port.input = g_hash_table_lookup(branch->cache, port.name + strlen(GRAFT_PORT_PAST));
      g_array_append_val(ports, port);
    } else if (port.name != NULL && g_str_has_prefix(port.name, GRAFT_PORT_PRESENT)) {
      const char *name = port.name + strlen(GRAFT_PORT_PRESENT);
      gsize each = graft_bytes(tensor) / graft_latent_frames(self->model, shape->size);

      if (shape->past == 0)
        g_hash_table_insert(branch->cache, g_strdup(name), g_malloc_n(room, each));
      port.output = (char *) g_hash_table_lookup(branch->cache, name) + shape->past * each;
      g_array_append_val(ports, port);
    }
  }
}

/* One pass of each branch. One that observes takes no @actions. */
static gboolean
run_pass(Rollout *self, int chunk, const float *latents, const float *actions, float timestep,
         GError **error)
{
  const GraftBatch *window = self->request->window;
  GraftSampleInfo info = {0};
  GraftConditions conditions = {
    shape_of(self->model, window->conditions.shape.size,
             actions != NULL ? GRAFT_ROLLOUT_ACT : GRAFT_ROLLOUT_OBSERVE, chunk),
    .info = &info};
  const GraftPlan *plan =
    graft_pipeline_plan(self->pipeline, (GraftWork){GRAFT_WORK_PREDICT, conditions.shape}, error);
  gsize state = (gsize) MAX(chunk - 1, 0) * self->model->video.state_width;

  info.chunk_timesteps[chunk] = timestep;
  for (int i = 0; plan != NULL && i < self->n_branches; i++) {
    Branch *branch = &self->branches[i];
    g_autoptr(GArray) ports = g_array_new(TRUE, TRUE, sizeof(GraftPort));
    GraftPort fixed[] = {
      {"latents", .input = latents},
      {"actions", .input = actions},
      {"states", .input = graft_batch_array(window, "states") + state},
      {"text", .input = branch->text},
      {"opening_latents", .input = graft_batch_array(window, "opening_latents") +
                                   conditions.shape.past * self->in_frame},
      {"opening_rows", .input = graft_batch_array(window, "opening_rows")},
      {"prediction", .output = branch->video},
      {"action_prediction", .output = branch->actions},
    };

    g_array_append_vals(ports, fixed, G_N_ELEMENTS(fixed));
    add_cache_ports(self, branch, &conditions.shape, plan, ports);
    if (!graft_pipeline_run(self->pipeline, GRAFT_WORK_PREDICT, &conditions,
                            &g_array_index(ports, GraftPort, 0),
                            graft_progress_cancellable(self->request->progress), error))
      return FALSE;
  }
  return plan != NULL;
}

/* Takes @latents and @actions from noise to clean. Only the video is guided. */
static gboolean
denoise(Rollout *self, int chunk, float *latents, float *actions, GError **error)
{
  const GraftScheduler *scheduler = self->model->scheduler;
  const GraftOptions *options = self->request->options;
  const Branch *positive = &self->branches[0], *guided = &self->branches[self->n_branches - 1];
  g_autofree float *video_memory = g_new0(float, GRAFT_SAMPLER_MEMORY * self->in_video);
  g_autofree float *action_memory = g_new0(float, GRAFT_SAMPLER_MEMORY * self->in_actions);
  int steps = options->sample_steps;

  for (int index = 0; index < steps; index++) {
    GraftSamplerStep step = scheduler->sampler_step(scheduler, index, steps, 0);
    gboolean runs = self->model->family->policy->runs_step(index, steps);

    if (!graft_progress_report(self->request->progress, GRAFT_PHASE_SAMPLING,
                               (gint64) (chunk - 1) * steps + index, (gint64) self->chunks * steps,
                               NULL, error) ||
        (runs && !run_pass(self, chunk, latents, actions, step.timestep, error)))
      return FALSE;
    for (gsize i = 0; runs && guided != positive && i < self->in_video; i++)
      guided->video[i] += (float) options->guidance * (positive->video[i] - guided->video[i]);
    graft_scheduler_step(step, latents, guided->video, video_memory, self->in_video);
    graft_scheduler_step(step, actions, positive->actions, action_memory, self->in_actions);
  }
  return TRUE;
}

gboolean
graft_rollout_run(GraftPipeline *pipeline, const GraftRolloutRequest *request, float *latents,
                  float *actions, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftBatch *window = request->window;
  GraftSize size = window->conditions.shape.size;
  g_auto(Rollout) self = {pipeline,
                          model,
                          request,
                          .n_branches = request->negative != NULL ? 2 : 1,
                          .frames = graft_latent_frames(model, size),
                          .chunks = count_chunks(model, size)};

  self.in_frame = graft_latent_count(model, size) / self.frames;
  self.in_video = self.in_frame * graft_chunk_length(model);
  self.in_actions = (gsize) model->video.chunk_actions * model->video.action_width;
  for (int i = 0; i < self.n_branches; i++)
    self.branches[i] = (Branch){i == 0 ? window->text : request->negative,
                                g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                                g_new0(float, self.in_video), g_new0(float, self.in_actions)};

  memcpy(latents, window->latents, self.in_frame * sizeof(float));
  memcpy(latents + self.in_frame, window->noise + self.in_frame,
         self.chunks * self.in_video * sizeof(float));
  memcpy(actions, graft_batch_array(window, "action_noise"),
         self.chunks * self.in_actions * sizeof(float));
  for (int chunk = 1; chunk <= self.chunks; chunk++) {
    gsize first = self.in_frame + (chunk - 1) * self.in_video;
    const float *observed = window->latents + (chunk > 1 ? first - self.in_video : 0);

    if (!run_pass(&self, chunk - 1, observed, NULL, 0, error) ||
        !denoise(&self, chunk, latents + first, actions + (chunk - 1) * self.in_actions, error))
      return FALSE;
  }
  return TRUE;
}

static int
count_branches(const GraftSetup *setup)
{
  return graft_rollout_negative_prompt(setup->model, setup->options) != NULL ? 2 : 1;
}

int
graft_rollout_count_passes(const GraftSetup *setup, GraftSize size)
{
  const GraftModel *model = setup->model;
  int passes = 1;

  for (int index = 0; index < setup->options->sample_steps; index++)
    passes += model->family->policy->runs_step(index, setup->options->sample_steps);
  return passes * count_chunks(model, size) * count_branches(setup);
}

guint64
graft_rollout_count_bytes(const GraftSetup *setup)
{
  GHashTableIter iter;
  const GraftPlan *plan;
  guint64 most = 0;

  g_hash_table_iter_init(&iter, graft_setup_sampling_pipeline(setup)->plans);
  while (g_hash_table_iter_next(&iter, NULL, (gpointer *) &plan)) {
    guint64 bytes = 0;

    GRAFT_FOR_EACH (const GraftTensor, tensor, plan->graph->tensors)
      if (tensor->port != NULL && g_str_has_prefix(tensor->port, GRAFT_PORT_PAST))
        bytes += graft_bytes(tensor);
    most = MAX(most, bytes);
  }
  return most * count_branches(setup);
}
