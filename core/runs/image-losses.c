#include "runs/image-losses.h"

#include "base/array.h"

#include <math.h>

#define N_BINS 40 /* of timesteps */
#define ROUNDS 20

/* What it takes to stand out. */
#define MIN_IMAGES 5
#define MIN_SEEN 4
#define MIN_RATIO 1.25
#define MIN_DEVIATIONS 3

#define DEVIATION_PER_MAD 1.4826 /* in a normal distribution */

/* All sums are of logarithms, in which the two factors add. */
typedef struct {
  guint64 id;
  guint seen;
  guint counts[N_BINS];
  float sums[N_BINS];
  double effect;
} Image;

struct GraftImageLosses {
  GHashTable *by_id;
  GPtrArray *images;
  double squares;

  /* From the last fit. */
  double bins[N_BINS];
  double median, spread, noise;
};

GraftImageLosses *
graft_image_losses_new(void)
{
  GraftImageLosses *self = g_new0(GraftImageLosses, 1);

  self->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
  self->images = g_ptr_array_new_with_free_func(g_free);
  return self;
}

void
graft_image_losses_free(GraftImageLosses *self)
{
  g_hash_table_unref(self->by_id);
  g_ptr_array_unref(self->images);
  g_free(self);
}

void
graft_image_losses_add(GraftImageLosses *self, guint64 id, double timestep, double loss)
{
  Image *image = g_hash_table_lookup(self->by_id, &id);
  int bin = (int) CLAMP(timestep * N_BINS / 1000, 0, N_BINS - 1);

  if (!isfinite(loss) || loss <= 0)
    return;
  if (image == NULL) {
    image = g_memdup2(&(Image){.id = id}, sizeof *image);
    g_ptr_array_add(self->images, image);
    g_hash_table_insert(self->by_id, &image->id, image);
  }
  image->seen++;
  image->counts[bin]++;
  image->sums[bin] += (float) log(loss);
  self->squares += pow(log(loss), 2);
}

static void
fit_bins(GraftImageLosses *self)
{
  double sums[N_BINS] = {0}, counts[N_BINS] = {0};

  GRAFT_FOR_EACH (const Image, image, self->images) {
    for (int b = 0; b < N_BINS; b++) {
      sums[b] += image->sums[b] - image->counts[b] * image->effect;
      counts[b] += image->counts[b];
    }
  }
  for (int b = 0; b < N_BINS; b++)
    self->bins[b] = counts[b] > 0 ? sums[b] / counts[b] : 0;
}

/* Each image counts as seen once more, at an ordinary loss: one loss then says little. */
static void
fit_images(GraftImageLosses *self)
{
  GRAFT_FOR_EACH (Image, image, self->images) {
    double sum = 0;

    for (int b = 0; b < N_BINS; b++)
      sum += image->sums[b] - image->counts[b] * self->bins[b];
    image->effect = sum / (image->seen + 1);
  }
}

/* The deviation of a loss from the fit. */
static double
measure_noise(const GraftImageLosses *self)
{
  double squares = self->squares, freedom = -(double) self->images->len - N_BINS;

  GRAFT_FOR_EACH (const Image, image, self->images) {
    for (int b = 0; b < N_BINS; b++) {
      double fitted = self->bins[b] + image->effect;
      squares += fitted * (image->counts[b] * fitted - 2.0 * image->sums[b]);
    }
    freedom += image->seen;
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
graft_image_losses_fit(GraftImageLosses *self)
{
  guint count = self->images->len;

  if (count == 0)
    return;
  GRAFT_FOR_EACH (Image, image, self->images)
    image->effect = 0;
  for (int round = 0; round < ROUNDS; round++) {
    fit_bins(self);
    fit_images(self);
  }

  g_autofree double *values = g_new(double, count);
  for (guint i = 0; i < count; i++)
    values[i] = ((const Image *) self->images->pdata[i])->effect;
  self->median = median_of(values, count);
  for (guint i = 0; i < count; i++)
    values[i] = fabs(values[i] - self->median);
  self->spread = DEVIATION_PER_MAD * median_of(values, count);
  self->noise = measure_noise(self);
}

GraftImageLoss
graft_image_losses_get(const GraftImageLosses *self, guint64 id)
{
  const Image *image = g_hash_table_lookup(self->by_id, &id);

  if (image == NULL)
    return (GraftImageLoss){.relative_loss = NAN};

  double excess = image->effect - self->median;
  return (GraftImageLoss){
    image->seen, exp(excess),
    self->images->len >= MIN_IMAGES && image->seen >= MIN_SEEN && excess > log(MIN_RATIO) &&
      excess > MIN_DEVIATIONS * MAX(self->spread, self->noise / sqrt(image->seen))};
}
