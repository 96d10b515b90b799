/* Lets the Python tests see what DINOv2 and the review compute. OUT gets floats for each image.
 *
 *   probe-embedder embed OUT DEVICE MODEL IMAGE…     its class token
 *   probe-embedder patches OUT DEVICE MODEL IMAGE…   all its tokens
 *   probe-embedder select OUT DEVICE MODEL IMAGE…    [64, 64] for a click on its centre
 *   probe-embedder look OUT DEVICE MODEL IMAGE…      its sharpness and thumbnail
 *
 * It prints the seconds that each image took.
 */
#include "base/file.h"
#include "vision/appearance.h"
#include "vision/segment.h"

#include <stdio.h>

#define SELECTION_SIDE 64

static gboolean
add_tokens(GArray *floats, GraftEmbedder *embedder, GraftImage *image, gboolean selects,
           GError **error)
{
  g_autoptr(GraftPatches) patches = graft_embedder_patches(embedder, image, error);
  GraftSize size = {SELECTION_SIDE, SELECTION_SIDE, 0};

  if (patches == NULL)
    return FALSE;
  if (!selects)
    return g_array_append_vals(floats, patches->class_token,
                               (1 + GRAFT_N_PATCHES) * patches->width) != NULL;

  g_autofree guint8 *levels = graft_select_at(patches, 0.5, 0.5, size);
  for (gsize i = 0; i < graft_size_pixels(size); i++)
    g_array_append_vals(floats, &(float){levels[i]}, 1);
  return TRUE;
}

static gboolean
add_image(GArray *floats, const char *what, GraftEmbedder *embedder, GraftImage *image,
          GError **error)
{
  guint first = floats->len;

  if (g_str_equal(what, "look")) {
    g_array_set_size(floats, first + 1 + GRAFT_THUMBNAIL_VALUES);
    graft_appearance_measure(image, (GraftAppearance *) &g_array_index(floats, float, first));
    return TRUE;
  }
  if (!g_str_equal(what, "embed"))
    return add_tokens(floats, embedder, image, g_str_equal(what, "select"), error);
  g_array_set_size(floats, first + graft_embedder_width(embedder));
  return graft_embedder_embed(embedder, image, &g_array_index(floats, float, first), error);
}

static gboolean
run(char **words, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GArray) floats = g_array_new(FALSE, FALSE, sizeof(float));
  g_autoptr(GraftEmbedder) embedder = graft_options_set_key(options, "device", words[2], error) &&
                                          graft_options_set_key(options, "precision", "fp32", error)
                                        ? graft_embedder_open(words[3], options, NULL, error)
                                        : NULL;

  for (char **path = words + 4; embedder != NULL && *path != NULL; path++) {
    g_autoptr(GraftImage) image = graft_image_load(*path, 0, NULL, error);
    gint64 began = g_get_monotonic_time();

    if (image == NULL || !add_image(floats, words[0], embedder, image, error))
      return FALSE;
    printf("%f\n", (double) (g_get_monotonic_time() - began) / G_USEC_PER_SEC);
  }
  return embedder != NULL &&
         graft_file_write(words[1], floats->data, floats->len * sizeof(float), error);
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;

  if (argc > 5 && run(argv + 1, &error))
    return EXIT_SUCCESS;
  fprintf(stderr, "probe-embedder: %s\n", error != NULL ? error->message : "wrong call");
  return EXIT_FAILURE;
}
