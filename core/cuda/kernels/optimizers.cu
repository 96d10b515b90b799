/* The optimizers, and the moving average. graph/optimizers.h has their arithmetic. */
#include "cuda/kernels/pack.cuh"
#include "graph/optimizers.h"

static_assert(GRAFT_TILE == GRAFT_CUDA_BLOCK, "a block takes a tile");

struct Update {
  const GraftUpdateSettings *settings;
  const float *gradients;
  float *masters, *state;
  float factor; /* of the gradients */
  bool is_finite;

  INLINE Update(const GraftUpdateArguments &a)
      : settings(global<const GraftUpdateSettings>(a.settings)),
        gradients(global<const float>(a.gradients)), masters(global<float>(a.masters)),
        state(global<float>(a.state))
  {
    float norm = *global<const float>(a.norm);

    factor = graft_gradient_factor(settings, norm);
    is_finite = isfinite(norm);
  }
};

INLINE void
adamw_element(const Update &update, int64_t i, float &first, float &second)
{
  GraftAdamElement x =
    graft_adamw(update.settings, graft_group_at(update.settings, i),
                update.factor * update.gradients[i], {update.masters[i], first, second});

  update.masters[i] = x.master;
  first = x.first;
  second = x.second;
}

KERNEL
adamw(GraftUpdateArguments a)
{
  Update update(a);
  int64_t i = thread_index();

  if (i < a.count && update.is_finite)
    adamw_element(update, i, update.state[i], update.state[a.count + i]);
}

KERNEL
adamw_8bit(GraftUpdateArguments a)
{
  Update update(a);
  const GraftTrained *tensor =
    graft_tile_owner(global<const GraftTrained>(a.tensors), a.n_tensors, blockIdx.x);
  int64_t count = graft_trained_count(tensor), own = blockIdx.x - tensor->first_tile,
          i = own * GRAFT_TILE + threadIdx.x;
  float *state = update.state + tensor->state, moments[2] = {0, 0};

  if (!update.is_finite)
    return;
  if (count < GRAFT_LEAST_TILED) {
    if (i < count)
      adamw_element(update, tensor->offset + i, state[i], state[count + i]);
    return;
  }

  GraftMomentTile *tile = reinterpret_cast<GraftMomentTile *>(state) + own;
  const float *levels = global<const float>(a.levels);

  if (i < count) {
    FOR_UNROLLED (int m = 0; m < 2; m++)
      moments[m] = levels[m * GRAFT_LEVELS + tile->codes[m][threadIdx.x]] * tile->largest[m];
    adamw_element(update, tensor->offset + i, moments[0], moments[1]);
  }
  FOR_UNROLLED (int m = 0; m < 2; m++) {
    float largest = block_maximum(fabsf(moments[m]));

    if (i < count)
      tile->codes[m][threadIdx.x] =
        graft_nearest_level(levels + m * GRAFT_LEVELS, moments[m], largest);
    if (threadIdx.x == 0)
      tile->largest[m] = largest;
  }
}

/* Renews lines @first to @end of a tensor's state. So many LANES share one line. */
template <int LANES>
INLINE void
adafactor_lines(const Update &update, const GraftTrained &tensor, int first, int end)
{
  float *state = update.state + tensor.state;

  for (int i = first + threadIdx.x / LANES; i < end; i += GRAFT_CUDA_BLOCK / LANES) {
    GraftLine line = graft_adafactor_line(&tensor, i);
    float sum = 0;

    for (int k = threadIdx.x % LANES; k < line.length; k += LANES) {
      float gradient = update.factor * update.gradients[tensor.offset + line.first + k * line.step];
      sum += gradient * gradient;
    }
    sum = warp_sum<LANES>(sum);
    if (threadIdx.x % LANES == 0)
      state[i] = graft_adafactor_blend(update.settings, state[i], sum / line.length);
  }
}

/* A block takes a tensor. There are hundreds, and none is large. */
KERNEL
adafactor(GraftUpdateArguments a)
{
  Update update(a);
  const GraftTrained tensor = global<const GraftTrained>(a.tensors)[blockIdx.x];
  const float *gradients = update.gradients + tensor.offset, *state = update.state + tensor.state;
  int count = graft_trained_count(&tensor), rows = tensor.matrices * tensor.rows;
  GraftParamGroup group = graft_group_at(update.settings, tensor.offset);
  float mean = 0, squares = 0;

  if (!update.is_finite)
    return;
#pragma unroll 1
  for (int down = 0; down < 2; down++) {
    int first = down ? rows : 0, end = rows + down * tensor.matrices * tensor.columns;

    if ((down ? tensor.rows : tensor.columns) >= 64)
      adafactor_lines<32>(update, tensor, first, end);
    else
      adafactor_lines<1>(update, tensor, first, end);
  }
  __syncthreads();

  for (int i = threadIdx.x; i < rows; i += GRAFT_CUDA_BLOCK)
    mean += state[i];
  mean = block_sum(mean) / rows;
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += GRAFT_CUDA_BLOCK) {
    float move = update.factor * gradients[i] / graft_adafactor_divisor(&tensor, state, mean, i);
    squares += move * move;
  }

  float step = group.rate / fmaxf(1, sqrtf(block_sum(squares) / count));
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += GRAFT_CUDA_BLOCK) {
    float &master = update.masters[tensor.offset + i];

    master =
      (1 - group.rate * group.decay) * master -
      step * (update.factor * gradients[i] / graft_adafactor_divisor(&tensor, state, mean, i));
  }
}

INLINE GraftProdigy &
prodigy_of(const GraftUpdateArguments &a)
{
  return *global<GraftProdigy>(a.state + GRAFT_PRODIGY_SLOTS * a.count * sizeof(float));
}

KERNEL
prodigy_gather(GraftUpdateArguments a)
{
  Update update(a);
  GraftProdigy before = prodigy_of(a), now = graft_prodigy_begin(update.settings, before);
  GraftProdigySums all = {0, 0};

  for (int64_t i = thread_index(); i < a.count && update.is_finite;
       i += (int64_t) a.parts * GRAFT_CUDA_BLOCK) {
    GraftProdigySums sums = graft_prodigy_gather(
      update.settings, graft_group_at(update.settings, i), now, before.estimate == 0,
      update.factor * update.gradients[i], update.masters[i], update.state + i, a.count);

    all.alignment += sums.alignment;
    all.mass += sums.mass;
  }
  all.alignment = block_sum(all.alignment);
  all.mass = block_sum(all.mass);
  if (threadIdx.x == 0)
    global<GraftProdigySums>(a.partials)[blockIdx.x] = all;
}

KERNEL
prodigy_conclude(GraftUpdateArguments a)
{
  Update update(a);
  GraftProdigySums all = {0, 0};

  for (int part = threadIdx.x; part < a.parts; part += GRAFT_CUDA_BLOCK) {
    all.alignment += global<const GraftProdigySums>(a.partials)[part].alignment;
    all.mass += global<const GraftProdigySums>(a.partials)[part].mass;
  }
  all.alignment = block_sum(all.alignment);
  all.mass = block_sum(all.mass);
  if (threadIdx.x != 0)
    return;
  if (update.is_finite)
    prodigy_of(a) = graft_prodigy_conclude(update.settings, prodigy_of(a), all);
  *global<float>(a.estimate) =
    fmaxf(prodigy_of(a).estimate, update.settings->prodigy.first_estimate);
}

KERNEL
prodigy_move(GraftUpdateArguments a)
{
  Update update(a);
  int64_t i = thread_index();

  if (i < a.count && update.is_finite)
    update.masters[i] =
      graft_prodigy_move(update.settings, graft_group_at(update.settings, i), prodigy_of(a),
                         update.masters[i], update.state[i], update.state[a.count + i]);
}

KERNEL
average(GraftAverageArguments a)
{
  int64_t i = thread_index();

  if (i < a.count && isfinite(*global<const float>(a.norm)))
    global<float>(a.average)[i] =
      graft_average(global<const GraftUpdateSettings>(a.settings), global<float>(a.average)[i],
                    global<const float>(a.masters)[i]);
}
