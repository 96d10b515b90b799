#include "tools/example.h"

#include "base/file.h"
#include "base/random.h"
#include "io/image/image.h"

#include <math.h>

#define SIDE 64
#define OVERSAMPLE 4
#define IMAGES 12

/* No image has purple, which shows that the LoRA learns the subject and not the scene. */
static const char preset[] = "# Practice: a tiny model learns a drawn mushroom.\n"
                             "[Graft]\n"
                             "version=1\n"
                             "model=practice\n"
                             "images=pictures\n"
                             "trigger=mushroom\n"
                             "output=run\n"
                             "name=mushroom\n"
                             "layers=all\n"
                             "rank=16\n"
                             "steps=600\n"
                             "batch-size=4\n"
                             "learning-rate=0.004\n"
                             "schedule=cosine\n"
                             "warmup=20\n"
                             "caption-dropout=0.05\n"
                             "sample-prompt=a mushroom on blue;a mushroom on purple;\n"
                             "sample-every=100\n"
                             "guidance=2\n"
                             "validate-every=25\n"
                             "checkpoint-every=100\n"
                             "cpu-fallback=on\n";

typedef struct {
  const char *name;
  guint8 rgb[3];
} Colour;

static const Colour red = {"red", {220, 50, 47}}, white = {"white", {242, 240, 232}};
static const Colour backgrounds[] = {
  {"blue", {60, 115, 215}}, {"green", {70, 165, 85}},  {"yellow", {245, 215, 60}},
  {"black", {30, 30, 36}},  {"grey", {135, 138, 145}}, {"pink", {245, 160, 195}},
};

/* The mushroom fills about −1…1 both ways, with y downwards. */
static const Colour *
paint(double x, double y, const Colour *background)
{
  static const double spots[][3] = {{0, -0.56, 0.19}, {0.56, -0.2, 0.17}}; /* x, y, radius */

  if (y <= 0.15 && hypot(x / 1.05, (y - 0.15) / 1.1) <= 1) {
    for (gsize i = 0; i < G_N_ELEMENTS(spots); i++)
      if (hypot(fabs(x) - spots[i][0], y - spots[i][1]) <= spots[i][2])
        return &white;
    return &red;
  }
  return y > 0.15 && y <= 0.95 && fabs(x) <= 0.26 + 0.12 * y ? &white : background;
}

static GraftImage *
draw_mushroom(int index, const Colour *background)
{
  GraftRandom rng = graft_random(1, GRAFT_RANDOM_EXAMPLE, 0, index);
  double size = SIDE * (0.35 + 0.05 * graft_random_uniform(rng, 0));
  double left = SIDE * (0.47 + 0.06 * graft_random_uniform(rng, 1));
  double top = SIDE * (0.47 + 0.06 * graft_random_uniform(rng, 2));
  GraftImage *image = graft_image_new((GraftSize){SIDE, SIDE, 0});

  for (int pixel = 0; pixel < SIDE * SIDE; pixel++) {
    int sums[3] = {0};

    for (int point = 0; point < OVERSAMPLE * OVERSAMPLE; point++) {
      int column = pixel % SIDE * OVERSAMPLE + point % OVERSAMPLE,
          row = pixel / SIDE * OVERSAMPLE + point / OVERSAMPLE;
      const Colour *colour = paint(((column + 0.5) / OVERSAMPLE - left) / size,
                                   ((row + 0.5) / OVERSAMPLE - top) / size, background);

      for (int c = 0; c < 3; c++)
        sums[c] += colour->rgb[c];
    }
    for (int c = 0; c < 3; c++)
      image->pixels[3 * pixel + c] = sums[c] / (OVERSAMPLE * OVERSAMPLE);
  }
  return image;
}

static gboolean
write_if_missing(const char *path, const char *text, GError **error)
{
  return g_file_test(path, G_FILE_TEST_EXISTS) || graft_file_write(path, text, strlen(text), error);
}

char *
graft_example_write(const char *folder, GError **error)
{
  g_autofree char *images = g_build_filename(folder, "pictures", NULL);
  g_autofree char *path = g_build_filename(folder, "example.graft", NULL);

  if (!graft_folder_make(images, error))
    return NULL;
  for (int i = 0; i < IMAGES; i++) {
    const Colour *background = &backgrounds[i % G_N_ELEMENTS(backgrounds)];
    g_autofree char *png = g_strdup_printf("%s/mushroom-%02d.png", images, i + 1);
    g_autofree char *txt = g_strdup_printf("%s/mushroom-%02d.txt", images, i + 1);
    g_autofree char *caption = g_strdup_printf("a mushroom on %s\n", background->name);
    g_autoptr(GraftImage) image =
      g_file_test(png, G_FILE_TEST_EXISTS) ? NULL : draw_mushroom(i, background);

    if ((image != NULL && !graft_image_save_png(image, png, error)) ||
        !write_if_missing(txt, caption, error))
      return NULL;
  }
  return write_if_missing(path, preset, error) ? g_steal_pointer(&path) : NULL;
}
