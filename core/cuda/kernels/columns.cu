/* Sums down the tokens of a sample, and group norm, which rests on them. A thread stays with one
 * pack of channels, so what it needs of each channel is fetched once. */
#include "cuda/kernels/activation.cuh"

constexpr int STRIP = GRAFT_CUDA_STRIP, ROWS_AT_ONCE = GRAFT_CUDA_BLOCK / STRIP;

/* The grid is [chunks, strips, samples]. A thread beyond the channels has no rows. */
struct Column {
  Place top; /* in the chunk's first row */
  int rows;

  INLINE Column(const GraftColumnArguments &a)
  {
    int64_t first = (int64_t) blockIdx.x * a.chunk;

    top = place_at(blockIdx.z * a.extent.tokens + first,
                   (blockIdx.y * STRIP + threadIdx.x % STRIP) * PACK, a.extent.channels);
    rows = top.count > 0 ? min((int64_t) a.chunk, a.extent.tokens - first) : 0;
  }
};

#define FOR_COLUMN(at, column)                                             \
  for (Place at = column.top.in_row(column.top.row + threadIdx.x / STRIP); \
       at.row < column.top.row + column.rows; at.row += ROWS_AT_ONCE)

struct Sums {
  Pack first, second;
};

/* Adds up the block's rows. The totals reach the first STRIP threads. */
INLINE void
add_rows(Pack &sums)
{
  __shared__ float by_warp[GRAFT_CUDA_BLOCK / 32][PACK][STRIP];

  __syncthreads(); /* earlier totals may still be read */
  FOR_PACK (i) {
    sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], STRIP);
    sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], 2 * STRIP);
    if (threadIdx.x % 32 < STRIP)
      by_warp[threadIdx.x / 32][i][threadIdx.x % STRIP] = sums[i];
  }
  __syncthreads();
#pragma unroll 1
  for (int warp = 1; threadIdx.x < STRIP && warp < GRAFT_CUDA_BLOCK / 32; warp++)
    FOR_PACK (i)
      sums[i] += by_warp[warp][i][threadIdx.x];
}

INLINE float2 *
partials(const GraftColumnArguments &a, int sample, int chunk)
{
  return global<float2>(a.partials) + ((int64_t) sample * a.chunks + chunk) * a.extent.channels;
}

INLINE void
store_partials(const GraftColumnArguments &a, const Column &column, const Sums &sums)
{
  FOR_PACK (i)
    if (threadIdx.x < STRIP && i < column.top.count)
      partials(a, blockIdx.z, blockIdx.x)[column.top.channel + i] = {sums.first[i], sums.second[i]};
}

KERNEL
sum_columns(GraftColumnArguments a)
{
  Column column(a);
  Sums sums = {};

  FOR_COLUMN (in_order, column) {
    int64_t token = in_order.row - blockIdx.z * a.extent.tokens;
    Place at = in_order.in_row(graft_seam_row(a.seam, a.extent.tokens, blockIdx.z, token));
    Pack x = load(a.x, at), factor = load_or(a.factor, at, 1);

    FOR_PACK (i)
      sums.first[i] += x[i] * factor[i];
  }
  add_rows(sums.first);
  store_partials(a, column, sums);
}

/* The grid is [blocks of channels, samples]. */
KERNEL
finish_columns(GraftColumnArguments a)
{
  float sum = 0;

  if (thread_index() >= a.extent.channels)
    return;
  for (int chunk = 0; chunk < a.chunks; chunk++)
    sum += partials(a, blockIdx.y, chunk)[thread_index()].x;
  store_one(a.y, blockIdx.y * a.y.pitch + thread_index(), sum);
}

/* Each channel's mean, and its squared distances from that. Measuring from the first row keeps the
 * squares from cancelling. */
KERNEL
group_norm_moments(GraftColumnArguments a)
{
  Column column(a);
  Pack origin = column.rows > 0 ? load(a.x, column.top) : Pack{};
  Sums sums = {};

  FOR_COLUMN (at, column) {
    Pack x = load(a.x, at);

    FOR_PACK (i) {
      sums.first[i] += x[i] - origin[i];
      sums.second[i] += (x[i] - origin[i]) * (x[i] - origin[i]);
    }
  }
  add_rows(sums.first);
  add_rows(sums.second);

  float share = 1.0F / column.rows;
  FOR_PACK (i) {
    sums.second[i] -= sums.first[i] * sums.first[i] * share;
    sums.first[i] = origin[i] + sums.first[i] * share;
  }
  store_partials(a, column, sums);
}

/* The mean of @term(partial, rows in its chunk) over a group. The grid is [groups, samples]. */
template <typename Term>
INLINE float
group_mean(const GraftColumnArguments &a, Term term)
{
  int width = a.extent.channels / a.groups;
  float sum = 0;

  for (int i = threadIdx.x; i < a.chunks * width; i += GRAFT_CUDA_BLOCK) {
    int chunk = i / width;

    sum += term(partials(a, blockIdx.y, chunk)[blockIdx.x * width + i % width],
                min((int64_t) a.chunk, a.extent.tokens - (int64_t) chunk * a.chunk));
  }
  return block_sum(sum) / (a.extent.tokens * width);
}

KERNEL
group_norm_statistics(GraftColumnArguments a)
{
  float mean = group_mean(a, [](float2 part, float rows) { return rows * part.x; });
  float variance = group_mean(
    a, [=](float2 part, float rows) { return part.y + rows * (part.x - mean) * (part.x - mean); });

  if (threadIdx.x == 0)
    global<float2>(a.statistics)[blockIdx.y * a.groups + blockIdx.x] = {
      mean, rsqrtf(fmaxf(variance, 0) + a.epsilon)};
}

/* The two numbers that @table has for the group of each of this thread's channels. */
INLINE Sums
by_channel(const GraftColumnArguments &a, const Column &column, uint64_t table)
{
  int width = a.extent.channels / a.groups;
  int group = (int) column.top.channel / width, within = (int) column.top.channel % width;
  Sums values;

  FOR_PACK (i) {
    float2 pair = global<const float2>(table)[blockIdx.z * a.groups + min(group, a.groups - 1)];

    values.first[i] = pair.x;
    values.second[i] = pair.y;
    if (++within == width)
      within = 0, group++;
  }
  return values;
}

struct Normaliser {
  Pack mean, scale, gain, bias;

  INLINE Normaliser(const GraftColumnArguments &a, const Column &column)
  {
    Sums statistics = by_channel(a, column, a.statistics);

    mean = statistics.first;
    scale = statistics.second;
    gain = column.rows > 0 ? load(a.gain, column.top) : Pack{};
    bias = column.rows > 0 ? load(a.bias, column.top) : Pack{};
  }

  /* Turns @x into units of deviation from the mean. */
  INLINE Activated forward(Pack &x, GraftActivation activation) const
  {
    Pack y;

    FOR_PACK (i) {
      x[i] = (x[i] - mean[i]) * scale[i];
      y[i] = x[i] * gain[i] + bias[i];
    }
    return apply(y, activation);
  }

  /* The same, and gives the gradient of those units. */
  INLINE Pack backward(Pack &x, Pack dy, GraftActivation activation) const
  {
    Pack slope = forward(x, activation).slope;

    FOR_PACK (i)
      dy[i] *= slope[i] * gain[i];
    return dy;
  }
};

KERNEL
group_norm(GraftColumnArguments a)
{
  Column column(a);
  Normaliser normaliser(a, column);

  FOR_COLUMN (at, column) {
    Pack x = load(a.x, at);
    store(a.y, at, normaliser.forward(x, a.activation).value);
  }
}

KERNEL
group_norm_grad_sums(GraftColumnArguments a)
{
  Column column(a);
  Normaliser normaliser(a, column);
  Sums sums = {};

  FOR_COLUMN (at, column) {
    Pack unit = load(a.x, at), dunit = normaliser.backward(unit, load(a.dy, at), a.activation);

    FOR_PACK (i) {
      sums.first[i] += dunit[i];
      sums.second[i] += dunit[i] * unit[i];
    }
  }
  add_rows(sums.first);
  add_rows(sums.second);
  store_partials(a, column, sums);
}

KERNEL
group_norm_grad_slopes(GraftColumnArguments a)
{
  float level = group_mean(a, [](float2 part, float) { return part.x; });
  float tilt = group_mean(a, [](float2 part, float) { return part.y; });

  if (threadIdx.x == 0)
    global<float2>(a.slopes)[blockIdx.y * a.groups + blockIdx.x] = {level, tilt};
}

KERNEL
group_norm_grad(GraftColumnArguments a)
{
  Column column(a);
  Normaliser normaliser(a, column);
  Sums slopes = by_channel(a, column, a.slopes);

  FOR_COLUMN (at, column) {
    Pack unit = load(a.x, at), dunit = normaliser.backward(unit, load(a.dy, at), a.activation);
    Pack dx = load_or(a.addend, at, 0);

    FOR_PACK (i)
      dx[i] += normaliser.scale[i] * (dunit[i] - slopes.first[i] - unit[i] * slopes.second[i]);
    store(a.y, at, dx);
  }
}
