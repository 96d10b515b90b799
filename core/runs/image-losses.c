#include "runs/image-losses.h"

#include <math.h>

#define N_BANDS 40 /* of timesteps */
#define ROUNDS 20

/* What it takes to stand out. */
#define MIN_PICTURES 5
#define MIN_SEEN 4
#define MIN_RATIO 1.25
#define MIN_DEVIATIONS 3

#define DEVIATION_PER_MAD 1.4826 /* in a normal distribution */

/* All sums are of logarithms, in which the two factors add. */
typedef struct {
  guint64 id;
  guint seen;
  guint counts[N_BANDS];
  float sums[N_BANDS];
  double effect;
} Picture;

struct GraftRanking {
  GHashTable *by_id;
  GPtrArray *pictures;
  double squares;

  /* From the last fit. */
  double bands[N_BANDS];
  double median, spread, noise;
};

GraftRanking *
graft_ranking_new(void)
{
  GraftRanking *self = g_new0(GraftRanking, 1);

  self->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
  self->pictures = g_ptr_array_new_with_free_func(g_free);
  return self;
}

void
graft_ranking_free(GraftRanking *self)
{
  g_hash_table_unref(self->by_id);
  g_ptr_array_unref(self->pictures);
  g_free(self);
}

void
graft_ranking_add(GraftRanking *self, guint64 id, double timestep, double loss)
{
  Picture *picture = g_hash_table_lookup(self->by_id, &id);
  int band = (int) CLAMP(timestep * N_BANDS / 1000, 0, N_BANDS - 1);

  if (!isfinite(loss) || loss <= 0)
    return;
  if (picture == NULL) {
    picture = g_memdup2(&(Picture){.id = id}, sizeof *picture);
    g_ptr_array_add(self->pictures, picture);
    g_hash_table_insert(self->by_id, &picture->id, picture);
  }
  picture->seen++;
  picture->counts[band]++;
  picture->sums[band] += (float) log(loss);
  self->squares += pow(log(loss), 2);
}

static void
fit_bands(GraftRanking *self)
{
  double sums[N_BANDS] = {0}, counts[N_BANDS] = {0};

  for (guint i = 0; i < self->pictures->len; i++) {
    const Picture *picture = self->pictures->pdata[i];

    for (int b = 0; b < N_BANDS; b++) {
      sums[b] += picture->sums[b] - picture->counts[b] * picture->effect;
      counts[b] += picture->counts[b];
    }
  }
  for (int b = 0; b < N_BANDS; b++)
    self->bands[b] = counts[b] > 0 ? sums[b] / counts[b] : 0;
}

/* Each picture counts as seen once more, at an ordinary loss: one sample then says little. */
static void
fit_pictures(GraftRanking *self)
{
  for (guint i = 0; i < self->pictures->len; i++) {
    Picture *picture = self->pictures->pdata[i];
    double sum = 0;

    for (int b = 0; b < N_BANDS; b++)
      sum += picture->sums[b] - picture->counts[b] * self->bands[b];
    picture->effect = sum / (picture->seen + 1);
  }
}

/* The deviation of a sample from the fit. */
static double
measure_noise(const GraftRanking *self)
{
  double squares = self->squares, freedom = -(double) self->pictures->len - N_BANDS;

  for (guint i = 0; i < self->pictures->len; i++) {
    const Picture *picture = self->pictures->pdata[i];

    for (int b = 0; b < N_BANDS; b++) {
      double fitted = self->bands[b] + picture->effect;
      squares += fitted * (picture->counts[b] * fitted - 2.0 * picture->sums[b]);
    }
    freedom += picture->seen;
  }
  return freedom > 0 ? sqrt(MAX(squares, 0) / freedom) : INFINITY;
}

static int
compare_doubles(const void *a, const void *b)
{
  return (*(const double *) a > *(const double *) b) - (*(const double *) a < *(const double *) b);
}

static double
median_of(double *values, guint count)
{
  qsort(values, count, sizeof *values, compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void
graft_ranking_fit(GraftRanking *self)
{
  guint count = self->pictures->len;

  if (count == 0)
    return;
  for (guint i = 0; i < count; i++)
    ((Picture *) self->pictures->pdata[i])->effect = 0;
  for (int round = 0; round < ROUNDS; round++) {
    fit_bands(self);
    fit_pictures(self);
  }

  g_autofree double *values = g_new(double, count);
  for (guint i = 0; i < count; i++)
    values[i] = ((const Picture *) self->pictures->pdata[i])->effect;
  self->median = median_of(values, count);
  for (guint i = 0; i < count; i++)
    values[i] = fabs(values[i] - self->median);
  self->spread = DEVIATION_PER_MAD * median_of(values, count);
  self->noise = measure_noise(self);
}

GraftRank
graft_ranking_get(const GraftRanking *self, guint64 id)
{
  const Picture *picture = g_hash_table_lookup(self->by_id, &id);

  if (picture == NULL)
    return (GraftRank){.relative_loss = NAN};

  double excess = picture->effect - self->median;
  return (GraftRank){
    picture->seen, exp(excess),
    self->pictures->len >= MIN_PICTURES && picture->seen >= MIN_SEEN && excess > log(MIN_RATIO) &&
      excess > MIN_DEVIATIONS * MAX(self->spread, self->noise / sqrt(picture->seen))};
}
