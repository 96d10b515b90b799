/* Matmuls on AVX-512 BF16, which are summed in fp32 and rounded once. A panel of b is copied into
 * strips that stay in the second cache while bands of a pass by. Meanwhile the next panel and the
 * next band are fetched. */
#include "cpu/kernels/ahead.h"
#include "cpu/kernels/words.h"

#define WIDTH (4 * LANES)  /* of a strip */
#define BAND 48L           /* rows of a */
#define DEPTH 512L         /* the most terms in a panel */
#define PANEL (80L * 1024) /* the most words in it: two panels fit into a cache of 1 MiB */
#define WIDE 512L          /* and the most columns */
#define TALL 1536L         /* the most rows in a task */

/* c [m, n] = scale · a · b + addend + bias */
typedef struct {
  gint64 m, n, k;
  Stored a, b[GRAFT_MAX_PIECES], addend, c;
  gboolean transpose_a, transpose_b;
  gint64 piece_rows; /* of b as it is stored */
  float scale;
  const float *bias;
} Product;

/* A part of it. */
typedef struct {
  gint64 row, column, term;
  gint64 rows, columns, terms;
} Block;

/* One thread's scratch. */
typedef struct {
  gint64 depth, width; /* of a panel */
  float *a;            /* [BAND, a_pitch], or [words, BAND] if a is transposed */
  float *b;            /* [strips][words, WIDTH] */
  float *sums;         /* [rows, sums_pitch], or one band of that if a panel has all the terms */
  gint64 a_pitch, strip_step, sums_pitch;
} Workspace;

/* The size of nearly equal parts of @whole, which are at @most so large and a multiple of @unit. */
static gint64
even_size(gint64 whole, gint64 most, gint64 unit)
{
  return graft_round_up(graft_divide_up(whole, graft_divide_up(whole, most)), unit);
}

/* For a task of this size. Only the depth orders the sums, and it depends on @k alone. */
static Workspace
take_workspace(gint64 rows, gint64 columns, gint64 k, Scratch *scratch)
{
  Workspace space = {.depth = even_size(k, DEPTH, TERMS * LANES)};
  gint64 words = words_for(space.depth);

  space.width = even_size(columns, MIN(WIDE, PANEL / words / WIDTH * WIDTH), WIDTH);
  space.a_pitch = graft_round_up(words, 2 * LINE) + LINE;
  space.strip_step = words * WIDTH + LINE;
  space.sums_pitch = space.width + LINE;
  space.a = take_scratch(scratch, BAND * space.a_pitch);
  space.b = take_scratch(scratch, space.width / WIDTH * space.strip_step);
  space.sums = take_scratch(scratch, (space.depth < k ? rows : BAND) * space.sums_pitch);
  return space;
}

/* b as it is stored, from @row and @column on. Shortens @rows to those in one piece of a stack. */
static Stored
locate_b(const Product *p, gint64 row, gint64 column, gint64 *rows)
{
  *rows = MIN(*rows, p->piece_rows - row % p->piece_rows);
  return stored_at(p->b[row / p->piece_rows], row % p->piece_rows, column);
}

/* The weight is read along its rows, a few at a time. */
static void
pack_panel(const Product *p, const Workspace *space, Block panel)
{
  if (panel.columns % LANES != 0)
    memset(space->b + panel.columns / WIDTH * space->strip_step, 0,
           space->strip_step * sizeof(float));

  for (gint64 at = 0, rows = 0; p->transpose_b && at < panel.columns; at += rows) {
    rows = MIN(WIDTH - at % WIDTH, panel.columns - at);

    Stored from = locate_b(p, panel.column + at, panel.term, &rows);
    pack_along_transposed(space->b + at / WIDTH * space->strip_step + at % WIDTH, WIDTH, from, rows,
                          panel.terms);
  }
  for (gint64 term = 0, rows = 0; !p->transpose_b && term < panel.terms; term += rows) {
    rows = MIN(8, panel.terms - term);

    Stored from = locate_b(p, panel.term + term, panel.column, &rows);
    for (gint64 at = 0; at < panel.columns; at += WIDTH)
      pack_down(space->b + at / WIDTH * space->strip_step, WIDTH, term, stored_at(from, 0, at),
                rows, MIN(WIDTH, panel.columns - at));
  }
}

/* Rows of a that meet a strip in one step. A narrow one needs more to keep the units busy. */
static gint64
step_rows(Block block)
{
  return block.columns < WIDTH ? 24 : 6;
}

static gint64
count_steps(Block block)
{
  return graft_divide_up(block.rows, step_rows(block)) * graft_divide_up(block.columns, WIDTH);
}

static Ahead
look_ahead_in_a(const Product *p, Block band, gint64 steps)
{
  if (p->transpose_a)
    return look_ahead(stored_at(p->a, band.term, band.row), band.terms, band.rows, steps);
  return look_ahead(stored_at(p->a, band.row, band.term), band.rows, band.terms, steps);
}

static Ahead
look_ahead_in_b(const Product *p, Block panel, gint64 steps)
{
  gint64 rows = p->transpose_b ? panel.columns : panel.terms;
  Stored b = p->transpose_b ? locate_b(p, panel.column, panel.term, &rows)
                            : locate_b(p, panel.term, panel.column, &rows);

  return look_ahead(b, rows, p->transpose_b ? panel.terms : panel.columns, steps);
}

enum { NEXT_BAND, NEXT_PANEL, RESULTS_OF_BAND, N_AHEAD };

static void
multiply_band(const Product *p, const Workspace *space, Block band, float *sums,
              Ahead ahead[N_AHEAD])
{
  Tile tile = {.k = words_for(band.terms),
               .a_row_step = p->transpose_a ? 1 : space->a_pitch,
               .a_column_step = p->transpose_a ? BAND : 1,
               .b_stride = WIDTH,
               .c_stride = space->sums_pitch,
               .accumulate = band.term > 0};

  if (p->transpose_a)
    pack_down(space->a, BAND, 0, stored_at(p->a, band.term, band.row), band.terms, band.rows);
  else
    pack_along(space->a, space->a_pitch, stored_at(p->a, band.row, band.term), band.rows,
               band.terms);
  for (gint64 at = 0; at < band.columns; at += WIDTH) {
    tile.n = graft_round_up(MIN(WIDTH, band.columns - at), LANES);
    tile.b = space->b + at / WIDTH * space->strip_step;
    for (gint64 row = 0; row < band.rows; row += step_rows(band)) {
      tile.m = MIN(step_rows(band), band.rows - row);
      tile.a = space->a + row * tile.a_row_step;
      tile.c = sums + row * tile.c_stride + at;
      for (int i = 0; i < N_AHEAD; i++)
        fetch_ahead(&ahead[i]);
      multiply_tile(&tile);
    }
  }
}

static void
finish_band(const Product *p, const Workspace *space, Block band, const float *sums)
{
  const float scale = p->scale, *bias = p->bias;
  const Stored addend = p->addend, c = p->c;

  for (gint64 row = band.row; row < band.row + band.rows; row++, sums += space->sums_pitch) {
    FOR_LANES (i, n, band.columns) {
      Vec rest = load_or_zero(bias, band.column + i, n);

      if (addend.data != NULL)
        rest += load_stored(stored_at(addend, row, band.column + i), n);
      store_stored(stored_at(c, row, band.column + i), n, scale * load(sums + i) + rest);
    }
  }
}

/* @next is the panel after this one, and may have no columns. */
static void
multiply_panel(const Product *p, const Workspace *space, Block panel, Block next)
{
  gboolean is_last = panel.term + panel.terms == p->k;
  Ahead ahead[N_AHEAD] = {0};

  pack_panel(p, space, panel);
  if (next.columns > 0)
    ahead[NEXT_PANEL] = look_ahead_in_b(p, next, count_steps(panel));
  for (gint64 done = 0; done < panel.rows; done += BAND) {
    float *sums = space->sums + (space->depth < p->k ? done : 0) * space->sums_pitch;
    Block band = panel, after = done + BAND < panel.rows ? panel : next;

    band.row += done;
    band.rows = MIN(BAND, panel.rows - done);
    after.row += done + BAND < panel.rows ? done + BAND : 0;
    after.rows = MIN(BAND, panel.row + panel.rows - after.row);
    ahead[NEXT_BAND] = look_ahead_in_a(p, after, count_steps(band));
    if (is_last)
      ahead[RESULTS_OF_BAND] =
        look_ahead(stored_at(p->addend.data != NULL ? p->addend : p->c, band.row, band.column),
                   band.rows, band.columns, count_steps(band));
    multiply_band(p, space, band, sums, ahead);
    if (is_last)
      finish_band(p, space, band, sums);
  }
}

/* Panels go through the terms first, and then through the columns of @task. */
static Block
find_panel(const Workspace *space, Block task, gint64 index)
{
  gint64 deep = graft_divide_up(task.terms, space->depth);
  gint64 term = index % deep * space->depth, at = index / deep * space->width;

  return (Block){task.row,
                 task.column + at,
                 term,
                 task.rows,
                 MIN(space->width, task.columns - at),
                 MIN(space->depth, task.terms - term)};
}

static void
multiply_task(const Product *p, const Workspace *space, Block task)
{
  for (gint64 i = 0; find_panel(space, task, i).columns > 0; i++)
    multiply_panel(p, space, find_panel(space, task, i), find_panel(space, task, i + 1));
}

/* For convolutions, which come with few rows or else few terms, and so fit into MATMUL_SCRATCH. */
void
multiply(const Matmul *p, float *scratch)
{
  Workspace space = take_workspace(p->m, p->n, p->k, &(Scratch){scratch, 0});
  Product product = {
    p->m,
    p->n,
    p->k,
    .a = {p->a, GRAFT_F32, p->a_stride},
    .b = {p->b},
    .addend = {p->addend.first, GRAFT_F32, p->addend.pitch},
    .c = {p->c, GRAFT_F32, p->c_stride},
    .transpose_a = p->transpose_a,
    .transpose_b = p->transpose_b,
    .piece_rows = p->transpose_b ? p->n : p->k,
    .scale = p->scale,
    .bias = p->bias,
  };

  multiply_task(&product, &space, (Block){.rows = p->m, p->n, p->k});
}

typedef struct {
  Product product;
  gint64 task_m, task_n;
  float *scratch;
  gint64 thread_scratch;
} Args;

static void
run_task(const void *data, gint64 index, gint64 end, int thread)
{
  const Args *args = data;
  const Product *p = &args->product;
  Workspace space = take_workspace(args->task_m, args->task_n, p->k,
                                   &(Scratch){args->scratch, thread * args->thread_scratch});
  gint64 across = graft_divide_up(p->n, args->task_n);
  gint64 row = index / across * args->task_m, column = index % across * args->task_n;

  multiply_task(
    p, &space,
    (Block){row, column, 0, MIN(args->task_m, p->m - row), MIN(args->task_n, p->n - column), p->k});
}

/* Cuts the longer side until the tasks go evenly into the threads. Among many, one more hardly
 * counts. */
static Args
cut_into_tasks(const GraftNode *node, int threads)
{
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gint64 down = graft_divide_up(m, TALL), across = 1;
  Scratch measure = {0};

  while (down * across % threads != 0 && down * across < 4L * threads &&
         m * n * k / (down * across) >= WORTH_SHARING) {
    if (m / down > n / across)
      down++;
    else
      across++;
  }

  Args args = {.task_m = graft_round_up(graft_divide_up(m, down), 6),
               .task_n = graft_round_up(graft_divide_up(n, across), LANES)};
  take_workspace(args.task_m, args.task_n, k, &measure);
  args.thread_scratch = measure.used;
  return args;
}

static gint64
matmul_scratch(const GraftNode *node, int threads)
{
  return threads * cut_into_tasks(node, threads).thread_scratch + node->params.matmul.n;
}

static void
run_matmul(const Call *call)
{
  const GraftNode *node = call->node;
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  gboolean transpose_a = node->params.matmul.transpose_a,
           transpose_b = node->params.matmul.transpose_b;
  int pieces = MAX(node->in[MATMUL_B]->pieces, 1);
  Args args = cut_into_tasks(node, call->threads);

  args.scratch = call->scratch;
  args.product = (Product){
    m,
    n,
    k,
    .a = stored_input(call, MATMUL_A, graft_pitch_as(node->in[MATMUL_A], transpose_a ? m : k)),
    .c = {call->result, node->result->type, graft_pitch_as(node->result, n)},
    .transpose_a = transpose_a,
    .transpose_b = transpose_b,
    .piece_rows = (transpose_b ? n : k) / pieces,
    .scale = node->params.matmul.scale,
    .bias = pack_vector(call->scratch + call->threads * args.thread_scratch, call, MATMUL_BIAS),
  };
  for (int i = 0; i < pieces; i++)
    args.product.b[i] =
      stored_piece(call, MATMUL_B, i, graft_pitch_as(node->in[MATMUL_B], transpose_b ? k : n));
  if (node->in[MATMUL_ADDEND] != NULL)
    args.product.addend =
      stored_input(call, MATMUL_ADDEND, graft_pitch_as(node->in[MATMUL_ADDEND], n));
  graft_thread_pool_run(call->pool,
                        graft_divide_up(m, args.task_m) * graft_divide_up(n, args.task_n), 1,
                        run_task, &args);
}

const GraftCpuKernel ISA(matmul) = {run_matmul, matmul_scratch};
