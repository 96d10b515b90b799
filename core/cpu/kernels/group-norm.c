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
  float *gain, *bias;      /* [channels] */
  float *sums;             /* [batch, chunks, 2, channels] */
  float *mean, *precision; /* [batch, channels], each channel repeating its group's */
  float *shift, *tilt;     /* likewise: the group's means of dx̂ and dx̂·x̂ */
} Norm;

static Norm
describe(const GraftNode *node, Carver *carver)
{
  const GraftTensor *y = node->result;
  Norm job = {
    .activation = node->params.norm.activation,
    .batch = graft_batch(y),
    .pixels = graft_tokens(y),
    .channels = graft_channels(y),
    .groups = node->params.norm.groups,
    .chunks = graft_divide_up(graft_tokens(y), CHUNK),
  };

  job.gain = carve(carver, job.channels);
  job.bias = carve(carver, job.channels);
  job.sums = carve(carver, job.batch * job.chunks * 2 * job.channels);
  job.mean = carve(carver, job.batch * job.channels);
  job.precision = carve(carver, job.batch * job.channels);
  job.shift = carve(carver, job.batch * job.channels);
  job.tilt = carve(carver, job.batch * job.channels);
  return job;
}

static gint64
norm_scratch(const GraftNode *node, int threads)
{
  Carver measure = {0};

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
locate_chunk(const Norm *job, gint64 index)
{
  gint64 sample = index / job->chunks, first = index % job->chunks * CHUNK;
  gint64 pixels = MIN(CHUNK, job->pixels - first), begin = sample * job->pixels + first;

  return (Chunk){begin, begin + pixels, pixels, sample * job->channels,
                 job->sums + index * 2 * job->channels};
}

static void
for_chunks(const Norm *job, GraftTask task)
{
  graft_thread_pool_run(job->call->pool, job->batch * job->chunks,
                        graft_divide_up(STREAM_GRAIN, CHUNK * job->channels), task, job);
}

static void
for_groups(const Norm *job, GraftTask task)
{
  graft_thread_pool_run(job->call->pool, job->batch * job->groups,
                        graft_divide_up(STREAM_GRAIN * job->groups, job->chunks * job->channels),
                        task, job);
}

/* Gives @value to each channel of @group, which counts through the batch. */
static void
spread(const Norm *job, float *per_channel, gint64 group, double value)
{
  gint64 size = job->channels / job->groups;

  for (gint64 c = group * size; c < (group + 1) * size; c++)
    per_channel[c] = (float) value;
}

/* Each chunk's mean, and its squares about that mean: plain squares would cancel badly. */
static void
measure_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm job = *(const Norm *) data;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&job, index);

    FOR_LANES (c, n, job.channels) {
      Vec mean = splat(0), squares = splat(0);

      for (gint64 at = chunk.begin; at < chunk.end; at++)
        mean += load_n(row_at(job.x, at) + c, n);
      mean /= (float) chunk.pixels;
      for (gint64 at = chunk.begin; at < chunk.end; at++) {
        Vec centred = load_n(row_at(job.x, at) + c, n) - mean;
        squares += centred * centred;
      }
      store_n(chunk.sums + c, n, mean);
      store_n(chunk.sums + job.channels + c, n, squares);
    }
  }
}

static void
measure_groups(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm *job = data;
  gint64 size = job->channels / job->groups;

  for (gint64 group = begin; group < end; group++) {
    double sum = 0, squares = 0, count = (double) (job->pixels * size);

    for (gint64 index = 0; index < job->chunks; index++) {
      Chunk chunk = locate_chunk(job, group / job->groups * job->chunks + index);
      const float *means = chunk.sums + group % job->groups * size;

      for (gint64 c = 0; c < size; c++) {
        sum += (double) chunk.pixels * means[c];
        squares += (double) chunk.pixels * means[c] * means[c] + means[job->channels + c];
      }
    }

    double mean = sum / count, variance = squares / count - mean * mean;
    double precision = 1 / sqrt(fabs(variance) + job->call->node->params.norm.epsilon);
    job->call->out[GROUP_NORM_STATISTICS][2 * group] = (float) mean;
    job->call->out[GROUP_NORM_STATISTICS][2 * group + 1] = (float) precision;
    spread(job, job->mean, group, mean);
    spread(job, job->precision, group, precision);
  }
}

/* x̂ and the activated result, for channels @c of the pixel at @at. */
INLINE Activated
normalise(const Norm *job, const Chunk *chunk, gint64 at, gint64 c, gint64 n, Vec *unit)
{
  *unit = (load_n(row_at(job->x, at) + c, n) - load_n(job->mean + chunk->sample + c, n)) *
          load_n(job->precision + chunk->sample + c, n);
  return activate(*unit * load_n(job->gain + c, n) + load_n(job->bias + c, n), job->activation);
}

static void
normalise_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm job = *(const Norm *) data;
  float *y = job.call->result;
  Vec unit;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&job, index);

    for (gint64 at = chunk.begin; at < chunk.end; at++)
      FOR_LANES (c, n, job.channels)
        store_n(y + at * job.channels + c, n, normalise(&job, &chunk, at, c, n, &unit).value);
  }
}

static void
run_group_norm(const Call *call)
{
  Norm job = describe(call->node, &(Carver){call->scratch, 0});

  job.call = call;
  job.x = rows_of(call, GROUP_NORM_X);
  pack_vector(job.gain, call, GROUP_NORM_GAIN);
  pack_vector(job.bias, call, GROUP_NORM_BIAS);
  for_chunks(&job, measure_chunks);
  for_groups(&job, measure_groups);
  for_chunks(&job, normalise_chunks);
}

const GraftCpuKernel ISA(group_norm) = {run_group_norm, norm_scratch};

/* dx = precision · (dx̂ − mean(dx̂) − x̂ · mean(dx̂·x̂)) */

INLINE Vec
derive_unit(const Norm *job, const Chunk *chunk, gint64 at, gint64 c, gint64 n, Vec *unit)
{
  return load_n(job->dy + at * job->channels + c, n) * normalise(job, chunk, at, c, n, unit).slope *
         load_n(job->gain + c, n);
}

static void
sum_gradient_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm job = *(const Norm *) data;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&job, index);
    float *shift = chunk.sums, *tilt = chunk.sums + job.channels;

    memset(chunk.sums, 0, 2 * job.channels * sizeof(float));
    for (gint64 at = chunk.begin; at < chunk.end; at++) {
      FOR_LANES (c, n, job.channels) {
        Vec unit, dunit = derive_unit(&job, &chunk, at, c, n, &unit);

        store_n(shift + c, n, load_n(shift + c, n) + dunit);
        store_n(tilt + c, n, load_n(tilt + c, n) + dunit * unit);
      }
    }
  }
}

static void
sum_gradient_groups(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm *job = data;
  gint64 size = job->channels / job->groups;

  for (gint64 group = begin; group < end; group++) {
    double shift = 0, tilt = 0;

    for (gint64 index = 0; index < job->chunks; index++) {
      const float *sums = locate_chunk(job, group / job->groups * job->chunks + index).sums +
                          group % job->groups * size;

      for (gint64 c = 0; c < size; c++) {
        shift += sums[c];
        tilt += sums[job->channels + c];
      }
    }
    spread(job, job->shift, group, shift / (double) (job->pixels * size));
    spread(job, job->tilt, group, tilt / (double) (job->pixels * size));
  }
}

static void
derive_chunks(const void *data, gint64 begin, gint64 end, int thread)
{
  const Norm job = *(const Norm *) data;
  Rows addend = rows_of(job.call, GROUP_NORM_GRAD_ADDEND);
  float *dx = job.call->result;

  for (gint64 index = begin; index < end; index++) {
    Chunk chunk = locate_chunk(&job, index);

    for (gint64 at = chunk.begin; at < chunk.end; at++) {
      FOR_LANES (c, n, job.channels) {
        Vec unit, dunit = derive_unit(&job, &chunk, at, c, n, &unit);

        dunit -=
          load_n(job.shift + chunk.sample + c, n) + unit * load_n(job.tilt + chunk.sample + c, n);
        store_n(dx + at * job.channels + c, n,
                dunit * load_n(job.precision + chunk.sample + c, n) +
                  load_or_zero(addend.first, at * addend.pitch + c, n));
      }
    }
  }
}

static void
run_group_norm_grad(const Call *call)
{
  Norm job = describe(call->node, &(Carver){call->scratch, 0});
  const float *statistics = call->in[GROUP_NORM_GRAD_STATISTICS];

  job.call = call;
  job.dy = call->in[GROUP_NORM_GRAD_DY];
  job.x = rows_of(call, GROUP_NORM_GRAD_X);
  pack_vector(job.gain, call, GROUP_NORM_GRAD_GAIN);
  pack_vector(job.bias, call, GROUP_NORM_GRAD_BIAS);
  for (gint64 group = 0; group < job.batch * job.groups; group++) {
    spread(&job, job.mean, group, statistics[2 * group]);
    spread(&job, job.precision, group, statistics[2 * group + 1]);
  }
  for_chunks(&job, sum_gradient_chunks);
  for_groups(&job, sum_gradient_groups);
  for_chunks(&job, derive_chunks);
}

const GraftCpuKernel ISA(group_norm_grad) = {run_group_norm_grad, norm_scratch};
