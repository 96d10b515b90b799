/* Encodes a chart of coloured squares, and fits colour = matrix · latent + offset to it. That works
 * for any VAE, with no table of constants for each. */
#include "runtime/latent-preview.h"

#include "base/random.h"

#define SQUARES 4 /* along a side of the chart */
#define SQUARE 4  /* latents along a side of a square */
#define RIDGE 0.05

struct GraftLatentPreviewer {
  gsize channels;
  double map[][3]; /* a row for each channel, then the offset */
};

GraftWork
graft_latent_previewer_work(const GraftModel *model)
{
  int side = SQUARES * SQUARE * model->latents.stride;
  return graft_image_work(GRAFT_WORK_ENCODE_IMAGE, (GraftSize){side, side, 0});
}

/* Of the square that holds point @index of a chart with @side points along each edge. */
static float
chart_colour(gsize index, gsize side, int component)
{
  gsize square = index / side * SQUARES / side * SQUARES + index % side * SQUARES / side;
  return (float) (1.8 * graft_random_uniform(graft_random(0, GRAFT_RANDOM_EXAMPLE, 0, square),
                                             component) -
                  0.9);
}

/* Least squares, by coordinate descent: there are only a few unknowns. */
static void
fit(GraftLatentPreviewer *previewer, const float *posterior, int component)
{
  const gsize side = (gsize) SQUARES * SQUARE, channels = previewer->channels;
  double residuals[SQUARES * SQUARE * SQUARES * SQUARE];

  for (gsize i = 0; i < side * side; i++)
    residuals[i] = chart_colour(i, side, component);

  for (gsize round = 0; round < 100 * (channels + 1); round++) {
    gsize c = round % (channels + 1);
    double *weight = &previewer->map[c][component], along = -RIDGE * *weight, norm = RIDGE;

    for (gsize i = 0; i < side * side; i++) {
      double x = c < channels ? posterior[2 * channels * i + c] : 1;

      along += x * residuals[i];
      norm += x * x;
    }
    *weight += along / norm;
    for (gsize i = 0; i < side * side; i++)
      residuals[i] -= along / norm * (c < channels ? posterior[2 * channels * i + c] : 1);
  }
}

GraftLatentPreviewer *
graft_latent_previewer_new(GraftPipeline *pipeline, GCancellable *cancellable, GError **error)
{
  GraftSize size = graft_latent_previewer_work(pipeline->model).shape.size;
  gsize side = size.width, channels = pipeline->model->latents.channels;
  gsize depth = graft_pixel_channels(pipeline->model);
  g_autofree float *chart = g_new(float, depth *side *side);
  g_autofree float *posterior = g_new(float, 2 * graft_latent_count(pipeline->model, size));

  for (gsize i = 0; i < side * side * depth; i++)
    chart[i] = i % depth < 3 ? chart_colour(i / depth, side, (int) (i % depth)) : 1;
  if (!graft_pipeline_encode_image(pipeline, chart, size, posterior, cancellable, error))
    return NULL;

  GraftLatentPreviewer *previewer =
    g_malloc0(sizeof *previewer + (channels + 1) * sizeof previewer->map[0]);
  previewer->channels = channels;
  for (int component = 0; component < 3; component++)
    fit(previewer, posterior, component);
  return previewer;
}

GraftImage *
graft_latent_previewer_decode(const GraftLatentPreviewer *previewer, const float *latents,
                              GraftShape shape)
{
  GraftSize size = {(int) shape.dims[shape.rank - 2], (int) shape.dims[shape.rank - 3], 0};
  gsize count = 3 * graft_size_pixels(size);
  g_autofree float *colours = g_new(float, count);

  if (shape.rank == 5) /* a clip is previewed by its middle frame */
    latents += shape.dims[1] / 2 * graft_size_pixels(size) * previewer->channels;
  for (gsize i = 0; i < count; i++) {
    double colour = previewer->map[previewer->channels][i % 3];

    for (gsize c = 0; c < previewer->channels; c++)
      colour += previewer->map[c][i % 3] * latents[i / 3 * previewer->channels + c];
    colours[i] = (float) colour;
  }
  return graft_image_from_floats(colours, size);
}
