/* Drawn stand-ins for photos, since the example's images are too small to show the dataset page. */
#include "journey.h"

#include <math.h>

static const struct {
  const char *when;
  double top[3], horizon[3], ground[3];
} moods[] = {
  {"on a clear day", {0.22, 0.5, 0.88}, {0.76, 0.9, 0.98}, {0.3, 0.6, 0.25}},
  {"at sunset", {0.36, 0.22, 0.55}, {1, 0.68, 0.35}, {0.3, 0.27, 0.22}},
  {"in the snow", {0.55, 0.66, 0.8}, {0.9, 0.93, 0.97}, {0.76, 0.83, 0.92}},
  {"at night", {0.03, 0.05, 0.17}, {0.16, 0.24, 0.45}, {0.06, 0.17, 0.17}},
  {"among dunes", {0.2, 0.65, 0.75}, {0.98, 0.93, 0.75}, {0.82, 0.6, 0.3}},
};

static void
fill_disc(cairo_t *cr, double x, double y, double radius)
{
  cairo_arc(cr, x, y, radius, 0, 2 * G_PI);
  cairo_fill(cr);
}

/* It fills about −1…1 both ways. */
static void
draw_mushroom(cairo_t *cr)
{
  cairo_set_source_rgb(cr, 0.95, 0.91, 0.8);
  cairo_move_to(cr, -0.24, 0);
  cairo_curve_to(cr, -0.6, 1.3, 0.6, 1.3, 0.24, 0);
  cairo_fill(cr);
  cairo_set_source_rgb(cr, 0.86, 0.2, 0.18);
  cairo_move_to(cr, -1, 0.1);
  cairo_curve_to(cr, -0.95, -1.25, 0.95, -1.25, 1, 0.1);
  cairo_curve_to(cr, 0.6, 0.3, -0.6, 0.3, -1, 0.1);
  cairo_fill(cr);
  cairo_set_source_rgb(cr, 1, 0.98, 0.94);
  fill_disc(cr, 0, -0.55, 0.17);
  fill_disc(cr, -0.55, -0.2, 0.14);
  fill_disc(cr, 0.52, -0.22, 0.15);
}

static void
draw_scene(cairo_t *cr, int number, double aspect)
{
  const double *top = moods[number % 5].top, *horizon = moods[number % 5].horizon,
               *ground = moods[number % 5].ground;
  g_autoptr(GRand) rand = g_rand_new_with_seed(number + 3);
  cairo_pattern_t *sky = cairo_pattern_create_linear(0, 0, 0, 0.6);

  cairo_pattern_add_color_stop_rgb(sky, 0, top[0], top[1], top[2]);
  cairo_pattern_add_color_stop_rgb(sky, 1, horizon[0], horizon[1], horizon[2]);
  cairo_set_source(cr, sky);
  cairo_paint(cr);
  cairo_pattern_destroy(sky);
  cairo_set_source_rgba(cr, 1, 0.97, 0.85, 0.9);
  fill_disc(cr, aspect * g_rand_double_range(rand, 0.1, 0.9), 0.16, 0.06);
  for (int hill = 0; hill < 3; hill++) {
    double phase = g_rand_double_range(rand, 0, 6), haze = 0.3 * (2 - hill);

    cairo_move_to(cr, 0, 1);
    for (int i = 0; i <= 64; i++)
      cairo_line_to(cr, aspect * i / 64,
                    0.48 + 0.12 * hill + 0.05 * sin(phase + i / (8.0 + 4 * hill)));
    cairo_line_to(cr, aspect, 1);
    cairo_set_source_rgb(cr, ground[0] + haze * (horizon[0] - ground[0]),
                         ground[1] + haze * (horizon[1] - ground[1]),
                         ground[2] + haze * (horizon[2] - ground[2]));
    cairo_fill(cr);
  }

  double size = g_rand_double_range(rand, 0.2, 0.32);
  cairo_translate(cr, aspect * g_rand_double_range(rand, 0.42, 0.58), 0.9 - size);
  cairo_rotate(cr, g_rand_double_range(rand, -0.2, 0.2));
  cairo_scale(cr, size, size);
  draw_mushroom(cr);
}

/* With a @blur above 1, it is drawn so many times smaller and then enlarged. */
static void
write_scene(const char *stem, int number, int height, int blur)
{
  static const double aspects[] = {1, 4 / 3.0, 1, 0.75};
  double aspect = aspects[number % 4];
  int width = (int) (height * aspect);
  cairo_surface_t *drawn =
                    cairo_image_surface_create(CAIRO_FORMAT_RGB24, width / blur, height / blur),
                  *whole = cairo_image_surface_create(CAIRO_FORMAT_RGB24, width, height);
  cairo_t *small = cairo_create(drawn), *large = cairo_create(whole);
  const char *caption = format("a red mushroom %s\n", moods[number % 5].when);

  cairo_scale(small, (double) height / blur, (double) height / blur);
  draw_scene(small, number, aspect);
  cairo_scale(large, blur, blur);
  cairo_set_source_surface(large, drawn, 0, 0);
  cairo_pattern_set_extend(cairo_get_source(large), CAIRO_EXTEND_PAD);
  cairo_paint(large);
  g_assert_cmpint(cairo_surface_write_to_png(whole, format("%s.png", stem)), ==,
                  CAIRO_STATUS_SUCCESS);
  g_assert_true(g_file_set_contents(format("%s.txt", stem), caption, -1, NULL));
  cairo_destroy(small);
  cairo_destroy(large);
  cairo_surface_destroy(drawn);
  cairo_surface_destroy(whole);
}

void
write_scenes(const char *folder)
{
  g_mkdir_with_parents(folder, 0700);
  for (int i = 0; i < 14; i++)
    write_scene(format("%s/scene-%02d", folder, i + 1), i, 1200, i == 6 ? 25 : 1);
  write_scene(format("%s/scene-03_small", folder), 2, 900, 1);
}
