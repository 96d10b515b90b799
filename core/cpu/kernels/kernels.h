/* What the kernels share. Each name that leaves a file carries its instruction set, GRAFT_ISA. */
#pragma once

#include "cpu/kernel.h"
#include "cpu/kernels/stored.h"

#define ISA(name) G_PASTE(graft_cpu_##name##_, GRAFT_ISA)

typedef GraftCpuCall Call;

/* Floats in a cache line. Ranges of scratch are rounded to it, which also aligns vectors. */
#define LINE 16L

/* Matmuls with fewer multiplications are over before another thread could start. */
#define WORTH_SHARING (1 << 18)

/* Hands out consecutive ranges of scratch. Without a base it only adds up their sizes, so one
 * routine both measures a kernel's scratch and divides it. */
typedef struct {
  float *base;
  gint64 used;
} Scratch;

static inline float *
take_scratch(Scratch *scratch, gint64 floats)
{
  static float nowhere;
  float *range = scratch->base != NULL ? scratch->base + scratch->used : &nowhere;

  scratch->used += graft_round_up(floats, LINE);
  return range;
}

/* An operand's rows, which may lie apart. Those of one that is absent are all NULL. */
typedef struct {
  const float *first;
  gint64 pitch;
} Rows;

typedef struct {
  float *first;
  gint64 pitch;
} Results;

static inline Rows
rows_of(const Call *call, int index)
{
  const GraftTensor *tensor = call->node->in[index];
  return tensor != NULL ? (Rows){call->in[index], graft_pitch(tensor)} : (Rows){0};
}

static inline Results
results_of(const Call *call, int index)
{
  const GraftTensor *tensor = call->node->out[index];
  return tensor != NULL ? (Results){call->out[index], graft_pitch(tensor)} : (Results){0};
}

static inline const float *
row_at(Rows rows, gint64 row)
{
  return rows.first != NULL ? rows.first + row * rows.pitch : NULL;
}

static inline float *
result_at(Results results, gint64 row)
{
  return results.first != NULL ? results.first + row * results.pitch : NULL;
}

/* An input with one row for each equal run of the result's, such as a sample or a token. */
typedef struct {
  Rows rows;
  gint64 run;
  GraftSeam seam;
} Broadcast;

static inline Broadcast
broadcast_of(const Call *call, int index)
{
  const GraftTensor *tensor = call->node->in[index], *y = call->node->result;
  return (Broadcast){rows_of(call, index), tensor != NULL ? graft_rows(y) / graft_rows(tensor) : 1,
                     graft_seam_for(y, tensor)};
}

static inline const float *
broadcast_at(Broadcast broadcast, gint64 row)
{
  return row_at(broadcast.rows, graft_seam_sample(broadcast.seam, broadcast.run, row));
}

static inline Stored
stored_input(const Call *call, int index, gint64 stride)
{
  return (Stored){call->in[index], call->node->in[index]->type, stride};
}

/* One piece of input @index. Only a frozen weight may have several. */
static inline Stored
stored_piece(const Call *call, int index, int piece, gint64 stride)
{
  const GraftTensor *tensor = call->node->in[index];
  return (Stored){piece > 0 ? tensor->more[piece - 1].stored : call->in[index], tensor->type,
                  stride};
}

/* pack.c: each copies @rows × @columns of @from as fp32. */
#define pack ISA(pack)
#define pack_transposed ISA(pack_transposed)
void pack(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns);
void pack_transposed(float *to, gint64 to_stride, Stored from, gint64 rows, gint64 columns);

/* Input @index, a vector, as fp32 in @to. NULL if it is absent. */
static inline const float *
pack_vector(float *to, const Call *call, int index)
{
  const GraftTensor *vector = call->node->in[index];

  if (vector == NULL)
    return NULL;
  for (gint64 i = 0, count = MAX(vector->pieces, 1), each = graft_elements(vector) / count;
       i < count; i++)
    pack(to + i * each, 0, stored_piece(call, index, (int) i, 0), 1, each);
  return to;
}

/* tile.c: c [m, n] = a [m, k] · b [k, n] (+ c), for operands that are in cache. Nothing is copied,
 * so @n must be a multiple of LANES. Steps of (1, stride) in a stand for its transpose. The
 * factors are made of words, as words.h has them, and @k counts those. */
typedef struct {
  gint64 m, n, k;
  const float *a;
  gint64 a_row_step, a_column_step;
  const float *b;
  gint64 b_stride;
  float *c;
  gint64 c_stride;
  gboolean accumulate;
} Tile;

#define STRIP (2 * LANES) /* the width of b that a tile takes at once */
#define multiply_tile ISA(multiply_tile)
void multiply_tile(const Tile *tile);

/* matmul.c: c [m, n] = scale · a · b + addend + bias, of any size, on the calling thread. */
typedef struct {
  gint64 m, n, k;
  const float *a;
  gint64 a_stride;
  gboolean transpose_a;
  Stored b;
  gboolean transpose_b;
  float scale;
  Rows addend;       /* may be c, or absent */
  const float *bias; /* or NULL */
  float *c;
  gint64 c_stride;
} Matmul;

/* The floats that a matmul takes to copy some of a, and 512 terms of up to 1536 columns of b. */
#define MATMUL_SCRATCH_FOR(n) (64L * 1024 + 512 * MIN((n) + STRIP - 1, 1536L))
#define MATMUL_SCRATCH MATMUL_SCRATCH_FOR(1536L)
#define multiply ISA(multiply)
void multiply(const Matmul *matmul, float *scratch);

/* panels.c: the same without oneDNN, where a is not transposed. */
#define multiply_in_panels ISA(multiply_in_panels)
void multiply_in_panels(const Matmul *matmul, float *scratch);

/* matvec.c: the same on all threads, for one row of a and a transposed b. */
#define multiply_vector ISA(multiply_vector)
void multiply_vector(const Matmul *matmul, GraftThreadPool *pool);

/* winograd.c: 3×3 convolutions of stride 1, and their input gradients. They are always in fp32:
 * that saves more multiplications than bf16 would gain, and its transforms magnify rounding. */
#ifdef GRAFT_BF16_PRODUCTS
#define winograd graft_cpu_winograd_avx512
#else
#define winograd ISA(winograd)
#endif
extern const GraftCpuKernel winograd;
