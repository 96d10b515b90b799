/* Large matmuls, after Goto and van de Geijn (2008): both factors are copied into panels that the
 * innermost loop reads straight through, one from the first cache and one from the second. A stored
 * weight is widened by that same copy. */
#include "cpu/kernels/kernels.h"

#define ROWS 6L              /* by STRIP columns: twelve vectors of sums */
#define DEPTH 512L           /* terms of a sum that are taken at a time */
#define PITCH (DEPTH + LINE) /* of the rows of a, which then lie in different sets of the cache */
#define TALL 96L             /* rows of a in the second cache */
#define WIDE 1536L           /* columns of b for which a is copied once */

G_STATIC_ASSERT((TALL * PITCH) + (WIDE * DEPTH) <= MATMUL_SCRATCH);
G_STATIC_ASSERT((TALL * PITCH) + (STRIP * DEPTH) <= MATMUL_SCRATCH_FOR(1L));

/* What the sums of one tile are added to, and where they go. */
typedef struct {
  Rows addend;
  const float *bias;
  Results c;
  float scale;
  gint64 rows, columns;
} Epilogue;

/* a is [ROWS, PITCH] and b is [depth, STRIP]. */
INLINE void
multiply_panels(const float *a, const float *b, gint64 depth, Epilogue end)
{
  Vec sums[ROWS][2] = {0};

  for (gint64 row = 0; row < end.rows; row++) {
    __builtin_prefetch(result_at(end.c, row));
    __builtin_prefetch(result_at(end.c, row) + STRIP - 1);
  }
#pragma GCC unroll 4
  for (gint64 k = 0; k < depth; k++) {
    Vec left = load(b + k * STRIP), right = load(b + k * STRIP + LANES);

#pragma GCC unroll 6
    for (int row = 0; row < ROWS; row++) {
      sums[row][0] += a[row * PITCH + k] * left;
      sums[row][1] += a[row * PITCH + k] * right;
    }
  }

#pragma GCC unroll 12
  for (int i = 0; i < 2 * ROWS; i++) {
    gint64 row = i / 2, at = i % 2 * LANES, n = MIN(LANES, end.columns - at);

    if (row < end.rows && n > 0)
      store_n(result_at(end.c, row) + at, n,
              end.scale * sums[row][i % 2] +
                (load_or_zero(row_at(end.addend, row), at, n) + load_or_zero(end.bias, at, n)));
  }
}

/* The part of a matmul that is in the panels. */
typedef struct {
  gint64 row, column, term;
  gint64 rows, columns, terms;
} Block;

/* The weight comes from main memory, so it is read along its rows. */
static void
pack_b(const Matmul *p, Block block, float *to)
{
  gint64 band = p->transpose_b ? block.terms : 8;

  if (block.columns % STRIP != 0)
    memset(to + block.columns / STRIP * STRIP * DEPTH, 0, DEPTH * STRIP * sizeof(float));
  for (gint64 term = 0; term < block.terms; term += band) {
    for (gint64 at = 0; at < block.columns; at += STRIP) {
      gint64 width = MIN(STRIP, block.columns - at);

      if (p->transpose_b)
        pack_transposed(to + at * DEPTH, STRIP, stored_at(p->b, block.column + at, block.term),
                        width, band);
      else
        pack(to + at * DEPTH + term * STRIP, STRIP,
             stored_at(p->b, block.term + term, block.column + at), MIN(band, block.terms - term),
             width);
    }
  }
}

static void
multiply_block(const Matmul *p, Block block, float *a, const float *b)
{
  Rows addend = block.term > 0 ? (Rows){p->c, p->c_stride} : p->addend;

  pack(a, PITCH, stored_at((Stored){p->a, GRAFT_F32, p->a_stride}, block.row, block.term),
       block.rows, block.terms);
  memset(a + block.rows * PITCH, 0,
         (graft_round_up(block.rows, ROWS) - block.rows) * PITCH * sizeof(float));

  for (gint64 across = 0; across < block.columns; across += STRIP) {
    for (gint64 down = 0; down < block.rows; down += ROWS) {
      gint64 row = block.row + down, column = block.column + across;
      Epilogue end = {{addend.first != NULL ? row_at(addend, row) + column : NULL, addend.pitch},
                      block.term == 0 && p->bias != NULL ? p->bias + column : NULL,
                      {p->c + row * p->c_stride + column, p->c_stride},
                      p->scale,
                      MIN(ROWS, block.rows - down),
                      MIN(STRIP, block.columns - across)};

      if (end.rows == ROWS && end.columns == STRIP && block.term > 0) /* nearly all, made plain */
        multiply_panels(
          a + down * PITCH, b + across * DEPTH, block.terms,
          (Epilogue){{end.c.first, end.c.pitch}, NULL, end.c, end.scale, ROWS, STRIP});
      else
        multiply_panels(a + down * PITCH, b + across * DEPTH, block.terms, end);
    }
  }
}

void
multiply_in_panels(const Matmul *p, float *scratch)
{
  float *a = scratch, *b = scratch + TALL * PITCH;
  Block block = {0};

  for (block.column = 0; block.column < p->n; block.column += WIDE) {
    block.columns = MIN(WIDE, p->n - block.column);
    for (block.term = 0; block.term < p->k; block.term += DEPTH) {
      block.terms = MIN(DEPTH, p->k - block.term);
      pack_b(p, block, b);
      for (block.row = 0; block.row < p->m; block.row += TALL) {
        block.rows = MIN(TALL, p->m - block.row);
        multiply_block(p, block, a, b);
      }
    }
  }
}
