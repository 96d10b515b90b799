/* Convolutions as matmuls: with windows that are laid out for cuBLAS, or with windows that
 * are gathered on their way to the tensor cores. */
#include "cuda/kernels/tiles.cuh"

struct Pixel {
  int64_t sample;
  int row, column;
};

/* Along one axis, the source's position for @tap of the window at @position; negative for none. */
INLINE int
reach(const GraftUnfoldArguments &a, int position, int tap, int limit)
{
  int source = position * a.stride + tap - a.padding;

  if (a.backward) {
    source = position + a.padding - tap;
    if (a.stride != 1)
      source = source % a.stride == 0 ? source / a.stride : -1;
  }
  return source < limit ? source : -1;
}

/* The source's row of channels for a tap, or −1 in the padding. */
INLINE int64_t
find_tap(const GraftUnfoldArguments &a, Pixel pixel, int down, int across)
{
  int row = reach(a, pixel.row, down, a.source_size.rows);
  int column = reach(a, pixel.column, across, a.source_size.columns);

  return row < 0 || column < 0
           ? -1
           : (pixel.sample * a.source_size.rows + row) * a.source_size.columns + column;
}

INLINE Pixel
find_pixel(const GraftUnfoldArguments &a, Place at)
{
  int64_t sample = (a.first + at.row) / a.extent.tokens;
  int pixel = a.first + at.row - sample * a.extent.tokens;

  return {sample, pixel / a.size.columns, pixel % a.size.columns};
}

/* Any type, window and order. */
KERNEL
unfold(GraftUnfoldArguments a)
{
  Place at = own_place(a.extent);
  int taps = a.side * a.side;

  if (at.row >= a.extent.rows)
    return;

  Pixel pixel = find_pixel(a, at);
  for (int tap = 0; tap < taps; tap++) {
    int64_t source = find_tap(a, pixel, tap / a.side, tap % a.side);
    Pack pack = source >= 0 ? load(a.source, at.in_row(source)) : Pack{};

    if (!a.taps_last) {
      store(a.windows, {at.row, tap * a.extent.channels + at.channel, at.count}, pack);
      continue;
    }
    FOR_PACK (i)
      if (i < at.count)
        store_one(a.windows, at.row * a.windows.pitch + (at.channel + i) * taps + tap, pack[i]);
  }
}

/* 3×3 windows of whole 16-bit packs. Where taps come last, they change places in registers. A
 * warp's results then lie end to end, and pass through shared memory to be stored in order. */
template <bool TAPS_LAST>
INLINE void
unfold_whole_packs(const GraftUnfoldArguments &a)
{
  constexpr int TAPS = 9;
  Place at = own_place(a.extent);
  uint32_t pairs[TAPS][PACK / 2];
  Pixel pixel = find_pixel(a, at);
  FOR_UNROLLED (int tap = 0; tap < TAPS; tap++) {
    int64_t source = find_tap(a, pixel, tap / 3, tap % 3);
    uint4 bits = {};

    if (source >= 0 && at.row < a.extent.rows)
      bits = *global<const uint4>(a.source.address + 2 * (source * a.source.pitch + at.channel));
    pairs[tap][0] = bits.x, pairs[tap][1] = bits.y, pairs[tap][2] = bits.z, pairs[tap][3] = bits.w;
  }

  /* Elements 2n and 2n + 1 of [channels, taps]. */
  auto exchanged = [&](int n) {
    int low = 2 * n / TAPS, high = (2 * n + 1) / TAPS;
    return __byte_perm(pairs[2 * n % TAPS][low / 2], pairs[(2 * n + 1) % TAPS][high / 2],
                       (low % 2 ? 0x32 : 0x10) | (high % 2 ? 0x7600 : 0x5400));
  };
  uint4 *windows = global<uint4>(a.windows.address);

  if constexpr (!TAPS_LAST) {
    FOR_UNROLLED (int i = 0; i < TAPS; i++)
      if (at.row < a.extent.rows)
        windows[(at.row * a.windows.pitch + i * a.extent.channels + at.channel) / PACK] = {
          pairs[i][0], pairs[i][1], pairs[i][2], pairs[i][3]};
  } else {
    __shared__ uint4 in_order[GRAFT_CUDA_BLOCK * TAPS];

    FOR_UNROLLED (int i = 0; i < TAPS; i++)
      in_order[threadIdx.x * TAPS + i] = {exchanged(4 * i), exchanged(4 * i + 1),
                                          exchanged(4 * i + 2), exchanged(4 * i + 3)};
    __syncwarp();
    FOR_UNROLLED (int i = 0; i < TAPS; i++) {
      int own = threadIdx.x / 32 * 32 * TAPS + 32 * i + threadIdx.x % 32;
      int64_t index = (int64_t) blockIdx.x * GRAFT_CUDA_BLOCK * TAPS + own;

      if (index < a.extent.rows * a.windows.pitch / PACK)
        windows[index] = in_order[own];
    }
  }
}

KERNEL
unfold_packed(GraftUnfoldArguments a)
{
  unfold_whole_packs<false>(a);
}

KERNEL
unfold_packed_taps_last(GraftUnfoldArguments a)
{
  unfold_whole_packs<true>(a);
}

KERNEL
put_taps_first(GraftTapsArguments a)
{
  int64_t i = thread_index(), outer = i / (a.taps * a.channels);
  int within = i - outer * a.taps * a.channels, tap = within / a.channels;

  if (i < a.count)
    store_one(a.to, i, load_one(a.from, (outer * a.channels + within % a.channels) * a.taps + tap));
}

/* The windows' depth is [taps, channels], and a step takes some channels of one tap. */
struct Gatherer {
  static constexpr int CHANNELS = tiles::STEP / 2;

  const GraftConvolveArguments &a;
  tiles::Corner block;
  int tap, channel;
  int sources[2]; /* for this thread's two pixels at this tap */

  INLINE void fetch_windows(uint32_t to)
  {
    const GraftUnfoldArguments &unfold = a.unfold;
    int own = channel + PACK * tiles::own_chunk();

    FOR_UNROLLED (int i = 0; i < 2; i++) {
      if (channel == 0)
        sources[i] = find_source(block.row + tiles::own_row(i));
      start_copy(to + tiles::offset(tiles::own_row(i), tiles::own_chunk()),
                 unfold.source.address + 2 * (sources[i] * unfold.source.pitch + own),
                 sources[i] >= 0 && own < unfold.extent.channels);
    }
  }

  INLINE int find_source(int pixel) const
  {
    const GraftUnfoldArguments &unfold = a.unfold;
    int line = pixel / unfold.size.columns;

    if (pixel >= min(a.result.rows, block.row + a.height))
      return -1;
    return find_tap(unfold,
                    {line / unfold.size.rows, line % unfold.size.rows, pixel % unfold.size.columns},
                    tap / unfold.side, tap % unfold.side);
  }

  /* The source's channels are the weight's in, along its rows. */
  INLINE void fetch_weight(uint32_t to) const
  {
    int in = a.unfold.extent.channels, taps = a.unfold.side * a.unfold.side;

    tiles::fetch_rows(to, a.weight + 2 * (tap * in + channel), 2 * taps * in, block.column,
                      a.result.columns, channel + PACK * tiles::own_chunk() < in);
  }

  /* For the gradient they are its out, down its columns. */
  INLINE void fetch_weight_transposed(uint32_t to) const
  {
    int in = a.result.columns, taps = a.unfold.side * a.unfold.side;
    int chunk = threadIdx.x % 16, column = block.column + PACK * chunk;

    FOR_UNROLLED (int i = 0; i < 2; i++) {
      int row = threadIdx.x / 16 + 16 * i;

      start_copy(to + tiles::offset_transposed(row, chunk),
                 a.weight + 2 * ((int64_t) ((channel + row) * taps + tap) * in + column),
                 channel + row < a.unfold.extent.channels && column < in);
    }
  }

  INLINE void advance()
  {
    channel += CHANNELS;
    if (channel >= a.unfold.extent.channels)
      channel = 0, tap++;
  }
};

template <GraftDataType TYPE, bool BACKWARD>
INLINE void
convolve(const GraftConvolveArguments &a)
{
  Gatherer gatherer = {a, tiles::block_corner(a.result, tiles::SIDE, a.height)};
  int steps = ((int) a.unfold.extent.channels + Gatherer::CHANNELS - 1) / Gatherer::CHANNELS;
  bool has_work =
    tiles::warp_has_work(a.result, gatherer.block) && tiles::warp_corner().row < a.height;
  tiles::Sums<float> sums = {};

  tiles::stream(
    a.unfold.side * a.unfold.side * steps,
    [&](uint32_t windows, uint32_t weight) {
      gatherer.fetch_windows(windows);
      if constexpr (BACKWARD)
        gatherer.fetch_weight_transposed(weight);
      else
        gatherer.fetch_weight(weight);
      gatherer.advance();
    },
    [&](int, uint32_t stage) {
      if (has_work)
        tiles::multiply<BACKWARD>(sums, stage,
                                  [](auto &...operands) { multiply_add<TYPE>(operands...); });
    });
  if (has_work)
    tiles::store_sums(a.result, gatherer.block, sums);
}

/* Turing has room for one block's stages, and no bf16: there those two are empty, and never run. */
#define CONVOLVE(name, TYPE, BACKWARD)                                                         \
  extern "C" __global__ __launch_bounds__(GRAFT_CUDA_BLOCK, __CUDA_ARCH__ >= 800 ? 2 : 1) void \
  name(GraftConvolveArguments a)                                                               \
  {                                                                                            \
    if constexpr (TYPE == GRAFT_F16 || __CUDA_ARCH__ >= 800)                                   \
      convolve<TYPE, BACKWARD>(a);                                                             \
  }

CONVOLVE(convolve_fp16, GRAFT_F16, false)
CONVOLVE(convolve_grad_fp16, GRAFT_F16, true)
CONVOLVE(convolve_bf16, GRAFT_BF16, false)
CONVOLVE(convolve_grad_bf16, GRAFT_BF16, true)
