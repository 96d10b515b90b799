/* What turns a convolution into a matrix product. */
#include "cuda/kernels/pack.cuh"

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

/* 3×3 windows of whole 16-bit packs. Where taps come last, they change places in registers. */
KERNEL
unfold_packed(GraftUnfoldArguments a)
{
  constexpr int TAPS = 9;
  Place at = own_place(a.extent);
  uint32_t pairs[TAPS][PACK / 2];

  if (at.row >= a.extent.rows)
    return;

  Pixel pixel = find_pixel(a, at);
  FOR_UNROLLED (int tap = 0; tap < TAPS; tap++) {
    int64_t source = find_tap(a, pixel, tap / 3, tap % 3);
    uint4 bits = {};

    if (source >= 0)
      bits = *global<const uint4>(a.source.address + 2 * (source * a.source.pitch + at.channel));
    pairs[tap][0] = bits.x, pairs[tap][1] = bits.y, pairs[tap][2] = bits.z, pairs[tap][3] = bits.w;
  }

  /* Elements 2n and 2n + 1 of [channels, taps]. */
  auto exchanged = [&](int n) {
    int low = 2 * n / TAPS, high = (2 * n + 1) / TAPS;
    return __byte_perm(pairs[2 * n % TAPS][low / 2], pairs[(2 * n + 1) % TAPS][high / 2],
                       (low % 2 ? 0x32 : 0x10) | (high % 2 ? 0x7600 : 0x5400));
  };
  uint4 *window = global<uint4>(a.windows.address + 2 * at.row * a.windows.pitch);

  FOR_UNROLLED (int i = 0; i < TAPS; i++) {
    if (a.taps_last)
      window[at.channel / PACK * TAPS + i] = {exchanged(4 * i), exchanged(4 * i + 1),
                                              exchanged(4 * i + 2), exchanged(4 * i + 3)};
    else
      window[(i * a.extent.channels + at.channel) / PACK] = {pairs[i][0], pairs[i][1], pairs[i][2],
                                                             pairs[i][3]};
  }
}

KERNEL
put_taps_first(GraftTapsArguments a)
{
  int64_t i = thread_index(), outer = i / (a.taps * a.channels);
  int within = i - outer * a.taps * a.channels, tap = within / a.channels;

  if (i < a.count)
    store_one(a.to, i, load_one(a.from, (outer * a.channels + within % a.channels) * a.taps + tap));
}
