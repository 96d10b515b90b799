/* The optimizers, and the moving average. graph/optimizers.h has their arithmetic. */
#include "graph/optimizers.h"
#include "cpu/kernels/kernels.h"

typedef struct {
  GraftUpdateSettings settings;
  float factor; /* of the gradients */
  const float *gradients, *levels;
  const GraftTrained *tensors;
  int n_tensors;
  gint64 count;
  float *masters, *state;
  GraftProdigySums *partials; /* one for each run */
} Update;

/* FALSE if the update is to do nothing. */
static gboolean
describe(const Call *call, Update *update)
{
  float norm = *(const float *) call->in[UPDATE_NORM];

  *update = (Update){.settings = *(const GraftUpdateSettings *) call->in[UPDATE_SETTINGS],
                     .factor = graft_gradient_factor(call->in[UPDATE_SETTINGS], norm),
                     .gradients = call->in[UPDATE_GRADIENTS],
                     .levels = call->in[UPDATE_LEVELS],
                     .tensors = call->in[UPDATE_TENSORS],
                     .n_tensors = call->node->params.update.tensors,
                     .count = graft_elements(call->node->result),
                     .masters = call->out[UPDATE_MASTERS],
                     .state = call->out[UPDATE_STATE],
                     .partials = (GraftProdigySums *) call->scratch};
  return isfinite(norm);
}

/* For @count elements of the parameter buffer from @offset on, which have one parameter group. */
static void
adamw_run(const Update *update, gint64 offset, gint64 count, float *restrict first,
          float *restrict second)
{
  const GraftUpdateSettings settings = update->settings;
  const float *gradients = update->gradients + offset, factor = update->factor;
  float *restrict masters = update->masters + offset;
  GraftParamGroup group = graft_group_at(&settings, offset);

  for (gint64 i = 0; i < count; i++) {
    GraftAdamElement x = graft_adamw(&settings, group, factor * gradients[i],
                                     (GraftAdamElement){masters[i], first[i], second[i]});

    masters[i] = x.master;
    first[i] = x.first;
    second[i] = x.second;
  }
}

static void
adamw_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Update *update = data;
  gint64 cuts[] = {begin, CLAMP(update->settings.text_end, begin, end), end};

  for (int i = 0; i < 2; i++)
    adamw_run(update, cuts[i], cuts[i + 1] - cuts[i], update->state + cuts[i],
              update->state + update->count + cuts[i]);
}

static void
run_adamw(const Call *call)
{
  Update update;

  if (describe(call, &update))
    graft_thread_pool_run(call->pool, update.count, STREAM_GRAIN, adamw_task, &update);
}

static void
update_tile(const Update *update, GraftMomentTile *tile, gint64 offset, gint64 count)
{
  float moments[2][GRAFT_TILE];

  for (gint64 m = 0; m < 2; m++)
    for (gint64 i = 0; i < count; i++)
      moments[m][i] = update->levels[m * GRAFT_LEVELS + tile->codes[m][i]] * tile->largest[m];
  adamw_run(update, offset, count, moments[0], moments[1]);
  for (gint64 m = 0; m < 2; m++) {
    float largest = 0;

    for (gint64 i = 0; i < count; i++)
      largest = MAX(largest, fabsf(moments[m][i]));
    for (gint64 i = 0; i < count; i++)
      tile->codes[m][i] =
        graft_nearest_level(update->levels + m * GRAFT_LEVELS, moments[m][i], largest);
    tile->largest[m] = largest;
  }
}

static void
adamw_8bit_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Update *update = data;

  for (gint64 tile = begin; tile < end; tile++) {
    const GraftTrained *tensor = graft_tile_owner(update->tensors, update->n_tensors, tile);
    gint64 count = graft_trained_count(tensor), own = tile - tensor->first_tile,
           at = own * GRAFT_TILE, part = MIN(GRAFT_TILE, count - at);
    float *state = update->state + tensor->state;

    if (count < GRAFT_LEAST_TILED)
      adamw_run(update, tensor->offset + at, part, state + at, state + count + at);
    else
      update_tile(update, (GraftMomentTile *) state + own, tensor->offset + at, part);
  }
}

static void
run_adamw_8bit(const Call *call)
{
  Update update;

  if (describe(call, &update))
    graft_thread_pool_run(call->pool, call->node->params.update.tiles, STREAM_GRAIN / GRAFT_TILE,
                          adamw_8bit_task, &update);
}

static void
adafactor_task(const void *data, gint64 index, gint64 end, int thread)
{
  const Update *update = data;
  const GraftTrained tensor = update->tensors[index];
  const float *gradients = update->gradients + tensor.offset, factor = update->factor;
  float *masters = update->masters + tensor.offset, *state = update->state + tensor.state;
  int count = graft_trained_count(&tensor), rows = tensor.matrices * tensor.rows;
  GraftParamGroup group = graft_group_at(&update->settings, tensor.offset);
  double mean = 0, squares = 0;

  for (int i = 0; i < rows + tensor.matrices * tensor.columns; i++) {
    GraftLine line = graft_adafactor_line(&tensor, i);
    double sum = 0;

    for (int k = 0; k < line.length; k++) {
      double gradient = factor * gradients[line.first + k * line.step];
      sum += gradient * gradient;
    }
    state[i] =
      graft_adafactor_blend(&update->settings, state[i], (float) (sum / (double) line.length));
    mean += i < rows ? state[i] / (double) rows : 0;
  }
  for (int i = 0; i < count; i++) {
    double move = factor * gradients[i] / graft_adafactor_divisor(&tensor, state, (float) mean, i);
    squares += move * move;
  }

  float step = group.rate / fmaxf(1, (float) sqrt(squares / (double) count));
  for (int i = 0; i < count; i++)
    masters[i] =
      (1 - group.rate * group.decay) * masters[i] -
      step * (factor * gradients[i] / graft_adafactor_divisor(&tensor, state, (float) mean, i));
}

static void
run_adafactor(const Call *call)
{
  Update update;

  if (describe(call, &update))
    graft_thread_pool_run(call->pool, update.n_tensors, 1, adafactor_task, &update);
}

static GraftProdigy *
prodigy_of(const Update *update)
{
  return (GraftProdigy *) (update->state + GRAFT_PRODIGY_SLOTS * update->count);
}

static void
prodigy_gather_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Update update = *(const Update *) data;
  GraftProdigy before = *prodigy_of(&update), now = graft_prodigy_begin(&update.settings, before);
  double alignment = 0, mass = 0;

  for (gint64 i = begin; i < end; i++) {
    GraftProdigySums sums = graft_prodigy_gather(
      &update.settings, graft_group_at(&update.settings, i), now, before.estimate == 0,
      update.factor * update.gradients[i], update.masters[i], update.state + i, update.count);

    alignment += sums.alignment;
    mass += sums.mass;
  }
  update.partials[begin / STREAM_GRAIN] = (GraftProdigySums){(float) alignment, (float) mass};
}

static void
prodigy_move_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Update update = *(const Update *) data;
  GraftProdigy now = *prodigy_of(&update);

  for (gint64 i = begin; i < end; i++)
    update.masters[i] =
      graft_prodigy_move(&update.settings, graft_group_at(&update.settings, i), now,
                         update.masters[i], update.state[i], update.state[update.count + i]);
}

static gint64
prodigy_scratch(const GraftNode *node, int threads)
{
  return 2 * graft_divide_up(graft_elements(node->result), STREAM_GRAIN);
}

static void
run_prodigy(const Call *call)
{
  double alignment = 0, mass = 0;
  Update update;

  if (describe(call, &update)) {
    graft_thread_pool_run(call->pool, update.count, STREAM_GRAIN, prodigy_gather_task, &update);
    for (gint64 i = 0; i < graft_divide_up(update.count, STREAM_GRAIN); i++) {
      alignment += update.partials[i].alignment;
      mass += update.partials[i].mass;
    }
    *prodigy_of(&update) = graft_prodigy_conclude(
      &update.settings, *prodigy_of(&update), (GraftProdigySums){(float) alignment, (float) mass});
    graft_thread_pool_run(call->pool, update.count, STREAM_GRAIN, prodigy_move_task, &update);
  }
  *call->out[UPDATE_ESTIMATE] =
    fmaxf(prodigy_of(&update)->estimate, update.settings.prodigy.first_estimate);
}

static void
average_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  const GraftUpdateSettings settings = *(const GraftUpdateSettings *) call->in[AVERAGE_SETTINGS];
  const float *masters = call->in[AVERAGE_MASTERS];
  float *restrict average = call->result;

  for (gint64 i = begin; i < end; i++)
    average[i] = graft_average(&settings, average[i], masters[i]);
}

static void
run_average(const Call *call)
{
  if (isfinite(*(const float *) call->in[AVERAGE_NORM]))
    graft_thread_pool_run(call->pool, graft_elements(call->node->result), STREAM_GRAIN,
                          average_task, call);
}

const GraftCpuKernel ISA(adamw) = {run_adamw, NULL};
const GraftCpuKernel ISA(adamw_8bit) = {run_adamw_8bit, NULL};
const GraftCpuKernel ISA(adafactor) = {run_adafactor, NULL};
const GraftCpuKernel ISA(prodigy) = {run_prodigy, prodigy_scratch};
const GraftCpuKernel ISA(average) = {run_average, NULL};
