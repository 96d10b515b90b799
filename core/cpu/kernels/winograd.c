/* 3×3 convolutions by Winograd's F(4×4, 3×3): 36 multiplications give a tile of 16 pixels, where
 * the definition takes 144. Pixels and weights are each evaluated at 6×6 points; at every point the
 * channels meet in a matmul; the results are interpolated back. Weights are transformed as they are
 * read, so they stay in their file. The input gradient is the same convolution with the weights
 * transposed and turned half round. */
#include "cpu/kernels/ahead.h"
#include "graph/graph.h"

/* The points are 0, ±NEAR, ±FAR and infinity. These round several times less than 1 and 2 do. */
#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
#define POINTS 36

#define DEPTH 64L  /* input channels in one matmul */
#define TILES 128L /* at most, in one task */

typedef struct {
  const Call *call;
  gboolean gradient;
  gboolean rounds; /* the weights to bf16, in which they are not stored */
  gint64 rows, columns, in_channels, out_channels;
  gint64 tiles_down, tiles_across, tiles;
  gint64 task_tiles, task_channels; /* a task has some tiles and some output channels */
  gint64 panel;                     /* output channels in one matmul */
  gint64 thread_scratch;
  const float *bias;
  Rows addend;
  Results y;
} Winograd;

/* One thread's scratch. Points lie an odd number of lines apart, to spread over the cache's
 * sets. */
typedef struct {
  float *pixels;  /* [in_channels / DEPTH][POINTS][tiles, DEPTH] */
  float *taps;    /* [DEPTH, 9, STRIP] */
  float *weights; /* [POINTS][panel / STRIP, DEPTH, STRIP] */
  float *sums;    /* [POINTS][tiles, panel] */
  gint64 pixels_step, weights_step, sums_step;
} Workspace;

static Workspace
take_workspace(const Winograd *self, Scratch *scratch)
{
  Workspace space = {
    .pixels_step = self->task_tiles * DEPTH + LINE,
    .weights_step = self->panel * DEPTH + LINE,
    .sums_step = graft_round_up(self->task_tiles * self->panel, 2 * LINE) + LINE,
  };

  space.pixels =
    take_scratch(scratch, graft_divide_up(self->in_channels, DEPTH) * POINTS * space.pixels_step);
  space.taps = take_scratch(scratch, DEPTH * 9 * STRIP);
  space.weights = take_scratch(scratch, POINTS * space.weights_step);
  space.sums = take_scratch(scratch, POINTS * space.sums_step);
  return space;
}

/* The three transforms, along one axis. */

INLINE void
evaluate_pixels(const Vec d[6], Vec v[6])
{
  Vec near_even = d[4] - FAR2 * d[2], near_odd = d[3] - FAR2 * d[1];
  Vec far_even = d[4] - NEAR2 * d[2], far_odd = d[3] - NEAR2 * d[1];

  v[0] = NEAR2 * FAR2 * d[0] - (NEAR2 + FAR2) * d[2] + d[4];
  v[1] = near_even + NEAR * near_odd;
  v[2] = near_even - NEAR * near_odd;
  v[3] = far_even + FAR * far_odd;
  v[4] = far_even - FAR * far_odd;
  v[5] = NEAR2 * FAR2 * d[1] - (NEAR2 + FAR2) * d[3] + d[5];
}

/* This leaves out each point's constant divisor. interpolate() runs less often, and applies it. */
INLINE void
evaluate_taps(Vec g0, Vec g1, Vec g2, Vec u[6])
{
  Vec near = g0 + NEAR2 * g2, far = g0 + FAR2 * g2;

  u[0] = g0;
  u[1] = near + NEAR * g1;
  u[2] = near - NEAR * g1;
  u[3] = far + FAR * g1;
  u[4] = far - FAR * g1;
  u[5] = g2;
}

INLINE void
interpolate(const Vec m[6], Vec y[4])
{
  const float near = 1 / (2 * NEAR2 * (NEAR2 - FAR2)), far = 1 / (2 * FAR2 * (FAR2 - NEAR2));
  Vec near_even = m[1] + m[2], near_odd = m[1] - m[2];
  Vec far_even = m[3] + m[4], far_odd = m[3] - m[4];

  y[0] = near * near_even + far * far_even + 1 / (NEAR2 * FAR2) * m[0];
  y[1] = near * NEAR * near_odd + far * FAR * far_odd;
  y[2] = near * NEAR2 * near_even + far * FAR2 * far_even;
  y[3] = near * NEAR2 * NEAR * near_odd + far * FAR2 * FAR * far_odd + m[5];
}

/* Numbers the pixels of a square around @tile, with −1 for those outside the image. */
INLINE void
locate_pixels(const Winograd *self, gint64 tile, int margin, gint64 pixels[6][6])
{
  gint64 sample = tile / (self->tiles_down * self->tiles_across);
  gint64 top = tile / self->tiles_across % self->tiles_down * 4 - margin;
  gint64 left = tile % self->tiles_across * 4 - margin;

  for (int down = 0; down < 4 + 2 * margin; down++) {
    for (int across = 0; across < 4 + 2 * margin; across++) {
      gint64 row = top + down, column = left + across;
      gboolean inside = row >= 0 && row < self->rows && column >= 0 && column < self->columns;

      pixels[down][across] = inside ? (sample * self->rows + row) * self->columns + column : -1;
    }
  }
}

static void
transform_pixels(const Winograd *self, const Workspace *space, gint64 tile, gint64 slot)
{
  static const float padding[DEPTH];
  const Rows x = rows_of(self->call, CONV_X);
  const gint64 step = space->pixels_step;
  gint64 pixels[6][6] = {0};

  locate_pixels(self, tile, 1, pixels);
  for (gint64 depth = 0; depth < self->in_channels; depth += DEPTH) {
    float *to = space->pixels + depth / DEPTH * POINTS * step + slot * DEPTH;
    const float *from[6][6];

    for (int i = 0; i < POINTS; i++)
      from[i / 6][i % 6] =
        pixels[i / 6][i % 6] < 0 ? padding : row_at(x, pixels[i / 6][i % 6]) + depth;

    FOR_LANES (c, n, MIN(DEPTH, self->in_channels - depth)) {
      Vec across[6][6], line[6], points[6];

      for (int row = 0; row < 6; row++) {
        for (int column = 0; column < 6; column++)
          line[column] = load_n(from[row][column] + c, n);
        evaluate_pixels(line, across[row]);
      }
      for (int column = 0; column < 6; column++) {
        for (int row = 0; row < 6; row++)
          line[row] = across[row][column];
        evaluate_pixels(line, points);
        for (int row = 0; row < 6; row++)
          store(to + (row * 6 + column) * step + c, points[row]);
      }
    }
  }
}

/* The weights from output @channel and input @depth on. Their rows are the outputs, or in the
 * gradient the inputs. */
static Stored
locate_taps(const Winograd *self, gint64 channel, gint64 depth)
{
  if (self->gradient)
    return stored_at(stored_input(self->call, CONV_WEIGHT, self->out_channels * 9), depth,
                     channel * 9);
  return stored_at(stored_input(self->call, CONV_WEIGHT, self->in_channels * 9), channel,
                   depth * 9);
}

/* The weights that follow those of @channel and @depth, for a task that ends at channel @last. */
static Ahead
look_at_next_taps(const Winograd *self, gint64 channel, gint64 depth, gint64 last)
{
  depth = depth + DEPTH < self->in_channels ? depth + DEPTH : 0;
  channel += depth == 0 ? self->panel : 0;
  if (channel >= last)
    return (Ahead){0};

  gint64 width = MIN(self->panel, last - channel), count = MIN(DEPTH, self->in_channels - depth);
  return look_ahead(locate_taps(self, channel, depth), self->gradient ? count : width,
                    9 * (self->gradient ? width : count), POINTS);
}

/* Fills space->taps for @width output channels from @channel, and @count inputs from @depth. */
static void
gather_taps(const Winograd *self, const Workspace *space, gint64 channel, gint64 width,
            gint64 depth, gint64 count)
{
  Stored weight = locate_taps(self, channel, depth);

  if (width < STRIP)
    memset(space->taps, 0, count * 9 * STRIP * sizeof(float));

  if (!self->gradient)
    pack_transposed(space->taps, STRIP, weight, width, count * 9);
  for (gint64 k = 0; self->gradient && k < count; k++)
    pack_transposed(space->taps + (k * 9 + 8) * STRIP, -STRIP,
                    (Stored){stored_at(weight, k, 0).data, weight.type, 9}, width, 9);
}

INLINE void
transform_taps(const Workspace *space, gint64 count, float *to, const gboolean rounds)
{
  const gint64 step = space->weights_step;

  for (gint64 at = 0; at < count * STRIP; at += LANES) {
    const float *g = space->taps + at / STRIP * 9 * STRIP + at % STRIP;
    Vec taps[9], across[3][6], points[6];

    for (int i = 0; i < 9; i++, g += STRIP)
      taps[i] = rounds ? round_to_bf16(load(g)) : load(g);
    for (gint64 row = 0; row < 3; row++)
      evaluate_taps(taps[3 * row], taps[3 * row + 1], taps[3 * row + 2], across[row]);
    for (int column = 0; column < 6; column++) {
      evaluate_taps(across[0][column], across[1][column], across[2][column], points);
      for (int row = 0; row < 6; row++)
        store(to + (row * 6 + column) * step + at, points[row]);
    }
  }
}

static void
write_pixels(const Winograd *self, const Workspace *space, gint64 tile, gint64 slot, gint64 channel,
             gint64 width)
{
  const float *sums = space->sums + slot * self->panel;
  const float scale = self->call->node->params.conv.scale;
  const gint64 step = space->sums_step;
  const Rows addend = self->addend;
  const Results y = self->y;
  gint64 pixels[6][6] = {0};

  locate_pixels(self, tile, 0, pixels);
  FOR_LANES (c, n, width) {
    Vec across[6][4], line[6], values[4];
    Vec bias = load_or_zero(self->bias, channel + c, n);

    for (int row = 0; row < 6; row++) {
      for (int column = 0; column < 6; column++)
        line[column] = load(sums + (row * 6 + column) * step + c);
      interpolate(line, across[row]);
    }
    for (int column = 0; column < 4; column++) {
      for (int row = 0; row < 6; row++)
        line[row] = across[row][column];
      interpolate(line, values);
      for (int row = 0; row < 4 && pixels[row][column] >= 0; row++) {
        gint64 pixel = pixels[row][column];
        store_n(y.first + pixel * y.pitch + channel + c, n,
                scale * values[row] + bias +
                  load_or_zero(addend.first, pixel * addend.pitch + channel + c, n));
      }
    }
  }
}

static void
sum_panel(const Winograd *self, const Workspace *space, gint64 tiles, gint64 channel, gint64 last)
{
  gint64 width = MIN(self->panel, last - channel);

  for (gint64 depth = 0; depth < self->in_channels; depth += DEPTH) {
    gint64 count = MIN(DEPTH, self->in_channels - depth);
    const float *pixels = space->pixels + depth / DEPTH * POINTS * space->pixels_step;
    Ahead ahead = look_at_next_taps(self, channel, depth, last);

    for (gint64 strip = 0; strip < width; strip += STRIP) {
      gather_taps(self, space, channel + strip, MIN(STRIP, width - strip), depth, count);
      if (self->rounds)
        transform_taps(space, count, space->weights + strip * DEPTH, TRUE);
      else
        transform_taps(space, count, space->weights + strip * DEPTH, FALSE);
    }
    for (int point = 0; point < POINTS; point++) {
      fetch_ahead(&ahead);
      for (gint64 strip = 0; strip < width; strip += STRIP)
        multiply_tile(&(Tile){tiles, STRIP, count, pixels + point * space->pixels_step, DEPTH, 1,
                              space->weights + point * space->weights_step + strip * DEPTH, STRIP,
                              space->sums + point * space->sums_step + strip, self->panel,
                              .accumulate = depth > 0});
    }
  }
}

static void
run_task(const void *data, gint64 index, gint64 end, int thread)
{
  const Winograd *self = data;
  Workspace space =
    take_workspace(self, &(Scratch){self->call->scratch, thread * self->thread_scratch});
  gint64 splits = graft_divide_up(self->out_channels, self->task_channels);
  gint64 first_tile = index / splits * self->task_tiles,
         tiles = MIN(self->task_tiles, self->tiles - first_tile);
  gint64 first = index % splits * self->task_channels,
         last = MIN(first + self->task_channels, self->out_channels);

  for (gint64 slot = 0; slot < tiles; slot++)
    transform_pixels(self, &space, first_tile + slot, slot);

  for (gint64 channel = first; channel < last; channel += self->panel) {
    gint64 width = MIN(self->panel, last - channel);

    sum_panel(self, &space, tiles, channel, last);
    for (gint64 slot = 0; slot < tiles; slot++)
      write_pixels(self, &space, first_tile + slot, slot, channel, width);
  }
}

/* Cutting the tiles repeats the weights' transform, and cutting the channels repeats the pixels'.
 * Neither changes a sum's order. */
static Winograd
describe(const GraftNode *node, int threads)
{
  const GraftTensor *y = node->result, *weight = node->in[CONV_WEIGHT];
  Winograd self = {
    .gradient = node->op == GRAFT_OP_CONV_INPUT_GRAD,
    .rounds = graft_working_type(weight) == GRAFT_BF16 && weight->type != GRAFT_BF16,
    .rows = y->shape.dims[1],
    .columns = y->shape.dims[2],
    .in_channels = graft_channels(node->in[CONV_X]),
    .out_channels = graft_channels(y),
    .tiles_down = graft_divide_up(y->shape.dims[1], 4),
    .tiles_across = graft_divide_up(y->shape.dims[2], 4),
  };
  Scratch measure = {0};

  self.tiles = graft_batch(y) * self.tiles_down * self.tiles_across;

  gint64 down = graft_divide_up(self.tiles, TILES), across = 1;
  while (down * across < threads) {
    if (self.tiles / down >= self.out_channels / across)
      down *= 2;
    else
      across *= 2;
  }
  self.task_tiles = graft_divide_up(self.tiles, down);
  self.task_channels = graft_round_up(graft_divide_up(self.out_channels, across), STRIP);
  self.panel = MIN(self.task_channels, self.task_tiles > 16 ? 64 : 32);
  take_workspace(&self, &measure);
  self.thread_scratch = measure.used;
  return self;
}

static gint64
winograd_scratch(const GraftNode *node, int threads)
{
  Winograd self = describe(node, threads);
  return threads * self.thread_scratch + self.out_channels;
}

static void
run_winograd(const Call *call)
{
  Winograd self = describe(call->node, call->threads);

  self.call = call;
  self.addend = rows_of(call, CONV_ADDEND);
  self.y = results_of(call, RESULT);
  self.bias = pack_vector(call->scratch + call->threads * self.thread_scratch, call, CONV_BIAS);
  graft_thread_pool_run(call->pool,
                        graft_divide_up(self.tiles, self.task_tiles) *
                          graft_divide_up(self.out_channels, self.task_channels),
                        1, run_task, &self);
}

const GraftCpuKernel winograd = {run_winograd, winograd_scratch};
