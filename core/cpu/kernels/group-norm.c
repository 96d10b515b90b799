/* Group normalisation with its activation, in three passes: sums for each channel over chunks of
 * pixels, their totals for each group in double precision, and the result. */
#include "cpu/kernels/activation.h"
#include "cpu/kernels/kernels.h"

#define CHUNK 32L /* pixels */

typedef struct {
  const Call *call;
  GraftActivation activation;
  gint64 batch, pixels, channels, groups, chunks;
  Rows x;
  const float *dy;
  float *gain, *bias;  /* [channels] */
  float *sums;         /* [batch, chunks, 2, channels] */
  float *mean, *rstd;  /* [batch, channels], each channel repeating its group's */
  float *shift, *tilt; /* likewise: the group's means of dx̂ and dx̂·x̂ */
} Norm;

static Norm
describe(const GraftNode *node, Scratch *scratch)
{
  const GraftTensor *y = node->result;
  Norm self = {
    .activation = node->params.norm.activation,
    .batch = graft_batch(y),
    .pixels = graft_tokens(y),
    .channels = graft_channels(y),
    .groups = node->params.norm.groups,
    .chunks = graft_divide_up(graft_tokens(y), CHUNK),
  };

  self.gain = take_scratch(scratch, self.channels);
  self.bias = take_scratch(scratch, self.channels);
  self.sums = take_scratch(scratch, self.batch * self.chunks * 2 * self.channels);
  self.mean = take_scratch(scratch, self.batch * self.channels);
  self.rstd = take_scratch(scratch, self.batch * self.channels);
  self.shift = take_scratch(scratch, self.batch * self.channels);
  self.tilt = take_scratch(scratch, self.batch * self.channels);
  return self;
}

static gint64
norm_scratch(const GraftNode *node, int threads)
{
  Scratch measure = {0};

  describe(node, &measure);
  return measure.used;
}

typedef struct {
  gint64 begin, end; /* pixels */
  gint64 pixels;
  gint64 sample; /* where its sample's channels start in the [batch, channels] arrays */
  float *sums;
} Chunk;

static Chunk
locate_chunk(const Norm *self, gint64 index)
{
  gint64 sample = index / self->chunks, first = index % self->chunks * CHUNK;
  gint64 pixels = MIN(CHUNK, self->pixels - first), begin = sample * self->pixels + first;

  return (Chunk){begin, begin + pixels, pixels, sample * self->channels,
                 self->sums + index * 2 * self->channels};
}

static void
for_chunks(const Norm *self, GraftLoopBody body)
{
  graft_thread_pool_run(self->call->pool, self->batch * self->chunks,
                        graft_divide_up(STREAM_GRAIN, CHUNK * self->channels), body, self);
}

static void
for_groups(const Norm *self, GraftLoopBody body)
{
  graft_thread_pool_run(self->call->pool, self->batch * self->groups,
                        graft_divide_up(STREAM_GRAIN * self->groups, self->chunks * self->channels),
                        body, self);
}

/* Gives @value to each channel of @group, which counts through the batch. */
static void
spread(const Norm *self, float *per_channel, gint64 group, double value)
{
  gint64 size = self->channels / self->groups;

  for (gint64 c = group * size; c < (group + 1) * size; c++)
    per_channel[c] = (float) value;
}

/* Each chunk's mean, and its squares about that mean: plain squares would cancel badly. */
static void
measure_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm self = *(const Norm *) data;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&self, index);

    FOR_LANES (c, n, self.channels) {
      Vec mean = splat(0), squares = splat(0);

      for (gint64 at = chunk.begin; at < chunk.end; at++)
        mean += load_n(row_at(self.x, at) + c, n);
      mean /= (float) chunk.pixels;
      for (gint64 at = chunk.begin; at < chunk.end; at++) {
        Vec centred = load_n(row_at(self.x, at) + c, n) - mean;
        squares += centred * centred;
      }
      store_n(chunk.sums + c, n, mean);
      store_n(chunk.sums + self.channels + c, n, squares);
    }
  }
}

static void
measure_groups(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm *self = data;
  gint64 size = self->channels / self->groups;

  for (gint64 group = begin; group < end; group++) {
    double sum = 0, squares = 0, count = (double) (self->pixels * size);

    for (gint64 index = 0; index < self->chunks; index++) {
      Chunk chunk = locate_chunk(self, group / self->groups * self->chunks + index);
      const float *means = chunk.sums + group % self->groups * size;

      for (gint64 c = 0; c < size; c++) {
        sum += (double) chunk.pixels * means[c];
        squares += (double) chunk.pixels * means[c] * means[c] + means[self->channels + c];
      }
    }

    double mean = sum / count, variance = squares / count - mean * mean;
    double rstd = 1 / sqrt(fabs(variance) + self->call->node->params.norm.epsilon);
    self->call->out[GROUP_NORM_STATISTICS][2 * group] = (float) mean;
    self->call->out[GROUP_NORM_STATISTICS][2 * group + 1] = (float) rstd;
    spread(self, self->mean, group, mean);
    spread(self, self->rstd, group, rstd);
  }
}

/* x̂ and the activated result, for channels @c of the pixel at @at. */
INLINE Activated
normalise(const Norm *self, const Chunk *chunk, gint64 at, gint64 c, gint64 n, Vec *unit)
{
  *unit = (load_n(row_at(self->x, at) + c, n) - load_n(self->mean + chunk->sample + c, n)) *
          load_n(self->rstd + chunk->sample + c, n);
  return activate(*unit * load_n(self->gain + c, n) + load_n(self->bias + c, n), self->activation);
}

static void
normalise_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm self = *(const Norm *) data;
  float *y = self.call->result;
  Vec unit;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&self, index);

    for (gint64 at = chunk.begin; at < chunk.end; at++)
      FOR_LANES (c, n, self.channels)
        store_n(y + at * self.channels + c, n, normalise(&self, &chunk, at, c, n, &unit).value);
  }
}

static void
run_group_norm(const Call *call)
{
  Norm self = describe(call->node, &(Scratch){call->scratch, 0});

  self.call = call;
  self.x = rows_of(call, GROUP_NORM_X);
  pack_vector(self.gain, call, GROUP_NORM_GAIN);
  pack_vector(self.bias, call, GROUP_NORM_BIAS);
  for_chunks(&self, measure_chunks);
  for_groups(&self, measure_groups);
  for_chunks(&self, normalise_chunks);
}

const GraftCpuKernel ISA(group_norm) = {run_group_norm, norm_scratch};

/* dx = rstd · (dx̂ − mean(dx̂) − x̂ · mean(dx̂·x̂)) */

INLINE Vec
derive_unit(const Norm *self, const Chunk *chunk, gint64 at, gint64 c, gint64 n, Vec *unit)
{
  return load_n(self->dy + at * self->channels + c, n) *
         normalise(self, chunk, at, c, n, unit).slope * load_n(self->gain + c, n);
}

static void
sum_gradient_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm self = *(const Norm *) data;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&self, index);
    float *shift = chunk.sums, *tilt = chunk.sums + self.channels;

    memset(chunk.sums, 0, 2 * self.channels * sizeof(float));
    for (gint64 at = chunk.begin; at < chunk.end; at++) {
      FOR_LANES (c, n, self.channels) {
        Vec unit, dunit = derive_unit(&self, &chunk, at, c, n, &unit);

        store_n(shift + c, n, load_n(shift + c, n) + dunit);
        store_n(tilt + c, n, load_n(tilt + c, n) + dunit * unit);
      }
    }
  }
}

static void
sum_gradient_groups(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm *self = data;
  gint64 size = self->channels / self->groups;

  for (gint64 group = begin; group < end; group++) {
    double shift = 0, tilt = 0;

    for (gint64 index = 0; index < self->chunks; index++) {
      const float *sums = locate_chunk(self, group / self->groups * self->chunks + index).sums +
                          group % self->groups * size;

      for (gint64 c = 0; c < size; c++) {
        shift += sums[c];
        tilt += sums[self->channels + c];
      }
    }
    spread(self, self->shift, group, shift / (double) (self->pixels * size));
    spread(self, self->tilt, group, tilt / (double) (self->pixels * size));
  }
}

static void
derive_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm self = *(const Norm *) data;
  Rows addend = rows_of(self.call, GROUP_NORM_GRAD_ADDEND);
  float *dx = self.call->result;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&self, index);

    for (gint64 at = chunk.begin; at < chunk.end; at++) {
      FOR_LANES (c, n, self.channels) {
        Vec unit, dunit = derive_unit(&self, &chunk, at, c, n, &unit);

        dunit -=
          load_n(self.shift + chunk.sample + c, n) + unit * load_n(self.tilt + chunk.sample + c, n);
        store_n(dx + at * self.channels + c, n,
                dunit * load_n(self.rstd + chunk.sample + c, n) +
                  load_or_zero(addend.first, at * addend.pitch + c, n));
      }
    }
  }
}

static void
run_group_norm_grad(const Call *call)
{
  Norm self = describe(call->node, &(Scratch){call->scratch, 0});
  const float *statistics = call->in[GROUP_NORM_GRAD_STATISTICS];

  self.call = call;
  self.dy = call->in[GROUP_NORM_GRAD_DY];
  self.x = rows_of(call, GROUP_NORM_GRAD_X);
  pack_vector(self.gain, call, GROUP_NORM_GRAD_GAIN);
  pack_vector(self.bias, call, GROUP_NORM_GRAD_BIAS);
  for (gint64 group = 0; group < self.batch * self.groups; group++) {
    spread(&self, self.mean, group, statistics[2 * group]);
    spread(&self, self.rstd, group, statistics[2 * group + 1]);
  }
  for_chunks(&self, sum_gradient_chunks);
  for_groups(&self, sum_gradient_groups);
  for_chunks(&self, derive_chunks);
}

const GraftCpuKernel ISA(group_norm_grad) = {run_group_norm_grad, norm_scratch};
