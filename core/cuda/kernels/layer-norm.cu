/* A team takes a row, or one of its groups. In the kernels for one type, each lane holds its
 * packs in registers, and asks for them all before it waits for any. The general kernels take any
 * type and width, a pack at a time, and pass over the row several times.
 *
 * Both add in the same order, and every product says whether it is fused, so they round alike. */
#include "cuda/kernels/quantise.cuh"

namespace norms
{

using Arguments = GraftLayerNormArguments;

#define FOR_VALUES(i) FOR_UNROLLED (int i = 0; i < N * PACK; i++)

template <int N> struct Values {
  Pack packs[N];

  INLINE float &operator[](int i)
  {
    return packs[i / PACK][i % PACK];
  }
};

/* Where a team works. A round is @N packs of each lane, and is named by its first channel in the
 * group. A pack that lies past the end reads the last one instead, so no load needs a branch. */
template <int N> struct Group : Team {
  static constexpr bool HOLDS = N > 1; /* and has only one round */
  int row, shared_row;                 /* the second has the scale and the shift */
  int first, width;
  bool exists;

  INLINE Group(const Arguments &a) : Team(a.lanes), width(a.extent.channels)
  {
    unsigned own = min(index, a.extent.rows - 1);

    exists = index < a.extent.rows;
    row = own / (unsigned) a.groups;
    first = (own - row * a.groups) * width;
    shared_row = a.scale.address != 0 ? graft_seam_sample(a.seam, a.extent.tokens, row) : 0;
  }

  template <typename Work> INLINE void for_rounds(Work work) const
  {
    if constexpr (HOLDS)
      work(lane * PACK);
    else
      for (int round = lane * PACK; round < width; round += lanes * PACK)
        work(round);
  }

  /* Gives a function of the round, like @make, but one that works only once if it can. */
  template <typename Make> INLINE auto hold(Make make) const
  {
    if constexpr (HOLDS)
      return [values = make(lane * PACK)](int) { return values; };
    else
      return make;
  }

  INLINE bool has(int round, int n) const
  {
    return round + n * lanes * PACK < width;
  }

  INLINE int channel(int round, int n) const
  {
    return HOLDS ? min(round + n * lanes * PACK, width - PACK) : round;
  }

  /* The group's channels start at column @offset of the @view. */
  INLINE Values<N> read(const GraftView &view, int in_row, int offset, int round) const
  {
    Values<N> values;

    FOR_UNROLLED (int n = 0; n < N; n++)
      values.packs[n] = load(view, {in_row, offset + channel(round, n), min(PACK, width - round)});
    return values;
  }

  INLINE void write(const GraftView &view, int round, const Values<N> &values) const
  {
    FOR_UNROLLED (int n = 0; n < N; n++)
      if (exists && has(round, n))
        store(view, {row, first + channel(round, n), min(PACK, width - round)}, values.packs[n]);
  }

  /* The mean over the group of what @add(sum, value, other) adds for each of the values. */
  template <typename One, typename Other, typename Add>
  INLINE float mean(One &one, Other &other, Add add) const
  {
    float total = 0;

    for_rounds([&](int round) {
      Values<N> x = one(round), y = other(round);

      FOR_UNROLLED (int n = 0; n < N; n++) {
        float of_pack = 0;

        FOR_PACK (i)
          of_pack = add(of_pack, HOLDS || round + i < width ? x.packs[n][i] : 0, y.packs[n][i]);
        total += has(round, n) ? of_pack : 0;
      }
    });
    return __fmul_rn(sum(total), __fdividef(1, width));
  }

  template <typename Source> INLINE float mean(Source &source) const
  {
    return mean(source, source, [](float total, float x, float) { return total + x; });
  }

  template <typename One, typename Other> INLINE float mean_product(One &one, Other &other) const
  {
    return mean(one, other, [](float total, float x, float y) { return fmaf(x, y, total); });
  }
};

/* The group's values, less their mean. */
template <int N, typename Source>
INLINE auto
centre(const Arguments &a, const Group<N> &group, Source &source)
{
  float mean = a.uncentred ? 0 : group.mean(source);

  return group.hold([&source, mean](int round) {
    Values<N> x = source(round);

    FOR_VALUES (i)
      x[i] = __fsub_rn(x[i], mean);
    return x;
  });
}

/* Adding −0 changes no number, so the compiler leaves that out. */
template <int N>
INLINE void
multiply(Values<N> &x, Values<N> factor, float offset = -0.0F)
{
  FOR_VALUES (i)
    x[i] = __fmul_rn(x[i], offset + factor[i]);
}

template <int N>
INLINE void
add(Values<N> &x, Values<N> term)
{
  FOR_VALUES (i)
    x[i] = __fadd_rn(x[i], term[i]);
}

template <int N>
INLINE void
turn_pairs(const Arguments &a, const Group<N> &group, int round, Values<N> &x, bool backward)
{
  FOR_UNROLLED (int n = 0; n < N; n++) {
    unsigned channel = group.channel(round, n);
    Pack turn = load(a.angles, {group.row, channel % a.head, min(PACK, group.width - round)}),
         old = x.packs[n];

    FOR_PACK (i)
      x.packs[n][i] = fmaf(old[i], turn[i & ~1],
                           __fmul_rn(i % 2 == backward ? -old[i ^ 1] : old[i ^ 1], turn[i | 1]));
  }
}

template <int N>
INLINE void
forward(const Arguments &a)
{
  Group<N> group(a);
  auto x = group.hold([&](int round) { return group.read(a.x, group.row, group.first, round); });
  auto centred = centre(a, group, x);
  float scale = rsqrtf(group.mean_product(centred, centred) + a.epsilon);

  group.for_rounds([&](int round) {
    Values<N> y = centred(round);

    FOR_VALUES (i)
      y[i] = __fmul_rn(y[i], scale);
    if (a.gain.address != 0)
      multiply(y, group.read(a.gain, 0, 0, round));
    if (a.bias.address != 0)
      add(y, group.read(a.bias, 0, 0, round));
    if (a.scale.address != 0)
      multiply(y, group.read(a.scale, group.shared_row, 0, round), a.offset);
    if (a.shift.address != 0)
      add(y, group.read(a.shift, group.shared_row, 0, round));
    if (a.addend.address != 0)
      add(y, group.read(a.addend, group.row, group.first, round));
    if (a.angles.address != 0)
      turn_pairs(a, group, round, y, false);
    group.write(a.y, round, y);
  });
  if (a.codes != 0)
    quantise_result(group, a.codes, a.y, group.row, group.exists ? group.width : 0);
}

template <int N>
INLINE void
backward(const Arguments &a)
{
  Group<N> group(a);
  auto x = group.hold([&](int round) { return group.read(a.x, group.row, group.first, round); });

  /* The gradient, taken back through all that follows the normalising. */
  auto dunit = group.hold([&](int round) {
    Values<N> dy = group.read(a.dy, group.row, group.first, round);

    if (a.angles.address != 0)
      turn_pairs(a, group, round, dy, true);
    if (a.scale.address != 0)
      multiply(dy, group.read(a.scale, group.shared_row, 0, round), a.offset);
    if (a.gain.address != 0)
      multiply(dy, group.read(a.gain, 0, 0, round));
    return dy;
  });
  auto centred = centre(a, group, x);
  float scale = rsqrtf(group.mean_product(centred, centred) + a.epsilon);
  float level = a.uncentred ? 0 : group.mean(dunit);
  float tilt = __fmul_rn(group.mean_product(dunit, centred), __fmul_rn(scale, scale));

  group.for_rounds([&](int round) {
    Values<N> dx = dunit(round), own = centred(round);

    FOR_VALUES (i)
      dx[i] = __fmul_rn(scale, fmaf(-tilt, own[i], __fsub_rn(dx[i], level)));
    if (a.addend.address != 0)
      add(dx, group.read(a.addend, group.row, group.first, round));
    group.write(a.y, round, dx);
  });
}

/* What the host has made sure of, so that the compiler can drop the other branches. */
INLINE Arguments
specialise(Arguments a, GraftDataType type)
{
  a.x.type = a.y.type = a.dy.type = a.addend.type = a.scale.type = a.shift.type = type;
  a.gain.type = a.bias.type = a.angles.type = GRAFT_F32;
  a.x.packed = a.y.packed = a.dy.packed = a.addend.packed = a.scale.packed = a.shift.packed = true;
  a.gain.packed = a.bias.packed = a.angles.packed = true;
  return a;
}

} // namespace norms

#define NORM_KERNEL(name, ...)                                            \
  extern "C" __global__ __launch_bounds__(GRAFT_CUDA_BLOCK, 2) void name( \
    GraftLayerNormArguments a)                                            \
  {                                                                       \
    norms::__VA_ARGS__;                                                   \
  }

#define TYPED_NORM_KERNELS(type, TYPE)                                                  \
  NORM_KERNEL(layer_norm_##type, forward<GRAFT_NORM_PACKS>(norms::specialise(a, TYPE))) \
  NORM_KERNEL(layer_norm_grad_##type, backward<GRAFT_NORM_PACKS>(norms::specialise(a, TYPE)))

NORM_KERNEL(layer_norm, forward<1>(a))
NORM_KERNEL(layer_norm_grad, backward<1>(a))
TYPED_NORM_KERNELS(fp16, GRAFT_F16)
TYPED_NORM_KERNELS(bf16, GRAFT_BF16)
