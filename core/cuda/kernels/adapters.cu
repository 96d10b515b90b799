/* The operations that only adapters need. */
#include "cuda/kernels/pack.cuh"
#include "graph/dropout.h"

KERNEL
dropout(GraftDropoutArguments a)
{
  Place at = own_place(a.extent);

  if (at.row >= a.extent.rows)
    return;

  uint64_t layer_key = graft_splitmix(*global<const uint64_t>(a.key), a.layer);
  Pack y = load_or(a.addend, at, 0), x = load(a.x, at);

  FOR_PACK (i)
    y[i] +=
      x[i] * graft_dropout_factor(layer_key, at.row * a.extent.channels + at.channel + i, a.share);
  store(a.y, at, y);
}

KERNEL
transpose(GraftTransposeArguments a)
{
  int64_t i = thread_index(), entry = i / a.size.depth, line = entry / a.size.rows,
          matrix = line / a.size.columns;
  int64_t row = entry - line * a.size.rows, column = line - matrix * a.size.columns;
  int64_t source = (matrix * a.size.rows + row) * a.size.columns + column;

  if (i < a.count)
    store_one(a.y, i, load_one(a.x, i + (source - entry) * a.size.depth));
}

/* This lane's share of Σ one·other along a @row. */
INLINE float
row_dot(const GraftView &one, const GraftView &other, int64_t row)
{
  float sum = 0;

  for (int64_t first = threadIdx.x % 32 * PACK; first < one.pitch; first += 32 * PACK) {
    Place at = place_at(row, first, one.pitch);
    Pack x = load(one, at), y = load(other, at);

    FOR_PACK (i)
      sum += x[i] * y[i];
  }
  return sum;
}

KERNEL
inverse_norms(GraftInverseNormsArguments a)
{
  int64_t row = thread_index() / 32;

  if (row >= a.rows)
    return;

  float square = warp_sum(row_dot(a.weight, a.weight, row) + row_dot(a.a, a.b, row));
  if (threadIdx.x % 32 == 0)
    global<float>(a.result)[row] = square <= 0 ? 0 : a.numerator / sqrtf(square);
}
