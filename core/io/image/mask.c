#include "io/image/mask.h"

#include <math.h>
#include <png.h>

GraftMask *
graft_mask_new(GraftSize size, guint8 level)
{
  GraftMask *mask = g_malloc(sizeof *mask + graft_size_pixels(size));

  mask->size = size;
  memset(mask->levels, level, graft_size_pixels(size));
  return mask;
}

/* Whether the red channel is @level throughout. */
static gboolean
is_flat(const GraftImage *image, int level)
{
  for (gsize i = 0; i < graft_size_pixels(image->size); i++)
    if (image->pixels[3 * i] != level)
      return FALSE;
  return TRUE;
}

GraftImage *
graft_mask_decode_weights(GBytes *content, gboolean *is_in_alpha, GError **error)
{
  g_autoptr(GraftImage) red = graft_image_decode(content, GRAFT_AS_WEIGHTS, 0, NULL, error);
  g_autoptr(GraftImage) opacity = red != NULL && is_flat(red, 0)
                                    ? graft_image_decode(content, GRAFT_AS_OPACITY, 0, NULL, NULL)
                                    : NULL;

  *is_in_alpha = opacity != NULL && !is_flat(opacity, opacity->pixels[0]);
  return *is_in_alpha ? g_steal_pointer(&opacity) : g_steal_pointer(&red);
}

typedef struct {
  const guint8 *levels;
  GraftSize size;
  int channels;
} Source;

/* The two pixels of @from that result @index of @to lies between, and the second's share of 256. */
typedef struct {
  int first, second, share;
} Taps;

static Taps
find_taps(int index, int from, int to)
{
  double centre = CLAMP((index + 0.5) * from / to - 0.5, 0, from - 1);
  return (Taps){(int) centre, MIN((int) centre + 1, from - 1),
                (int) ((centre - floor(centre)) * 256)};
}

static Taps *
list_taps(int from, int to)
{
  Taps *taps = g_new(Taps, to);

  for (int i = 0; i < to; i++)
    taps[i] = find_taps(i, from, to);
  return taps;
}

static void
scale_row(Source source, GraftSize size, const Taps *across, int y, guint8 *row)
{
  Taps down = find_taps(y, source.size.height, size.height);
  gsize step = source.channels, stride = source.size.width * step;
  const guint8 *above = source.levels + down.first * stride,
               *below = source.levels + down.second * stride;

  for (int x = 0; x < size.width; x++) {
    gsize left = across[x].first * step, right = across[x].second * step;
    int top = above[left] * (256 - across[x].share) + above[right] * across[x].share;
    int bottom = below[left] * (256 - across[x].share) + below[right] * across[x].share;

    row[x] = (top * (256 - down.share) + bottom * down.share + 32768) >> 16;
  }
}

static GraftMask *
scale(Source source, GraftSize size)
{
  g_autofree Taps *across = list_taps(source.size.width, size.width);
  GraftMask *mask = graft_mask_new(size, 0);

  for (int y = 0; y < size.height; y++)
    scale_row(source, size, across, y, mask->levels + (gsize) y * size.width);
  return mask;
}

GraftMask *
graft_mask_decode(GBytes *content, GraftSize size, GError **error)
{
  gboolean is_in_alpha;
  g_autoptr(GraftImage) weights = graft_mask_decode_weights(content, &is_in_alpha, error);

  return weights != NULL ? scale((Source){weights->pixels, weights->size, 3}, size) : NULL;
}

GraftMask *
graft_mask_scale(const GraftMask *mask, GraftSize size)
{
  return scale((Source){mask->levels, mask->size, 1}, size);
}

static void
append_bytes(png_structp png, png_bytep data, size_t size)
{
  g_byte_array_append(png_get_io_ptr(png), data, size);
}

/* A row at a time, since a photograph's mask is large. Rows mostly repeat the one above, so that
 * filter and the lowest effort compress them well. Only a lack of memory could make libpng fail. */
GBytes *
graft_mask_encode(const GraftMask *mask, GraftSize size)
{
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
  png_infop info = png_create_info_struct(png);
  g_autofree Taps *across = list_taps(mask->size.width, size.width);
  g_autofree guint8 *row = g_malloc(size.width);
  GByteArray *file = g_byte_array_new();

  png_set_write_fn(png, file, append_bytes, NULL);
  png_set_filter(png, 0, PNG_FILTER_UP);
  png_set_compression_level(png, 1);
  png_set_IHDR(png, info, size.width, size.height, 8, PNG_COLOR_TYPE_GRAY, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_write_info(png, info);
  for (int y = 0; y < size.height; y++) {
    scale_row((Source){mask->levels, mask->size, 1}, size, across, y, row);
    png_write_row(png, row);
  }
  png_write_end(png, info);
  png_destroy_write_struct(&png, &info);
  return g_byte_array_free_to_bytes(file);
}

static guint8
cover(guint8 level, guint8 amount, gboolean erases)
{
  return erases ? MIN(level, 255 - amount) : MAX(level, amount);
}

GraftRect
graft_mask_stroke(GraftMask *mask, GraftPosition from, GraftPosition to, double radius,
                  gboolean erases)
{
  double reach = radius + 0.5, dx = to.x - from.x, dy = to.y - from.y;
  double per_length = 1 / MAX(dx * dx + dy * dy, 1e-9);
  int left = (int) CLAMP(MIN(from.x, to.x) - reach, 0, mask->size.width),
      right = (int) CLAMP(MAX(from.x, to.x) + reach + 1, 0, mask->size.width),
      top = (int) CLAMP(MIN(from.y, to.y) - reach, 0, mask->size.height),
      bottom = (int) CLAMP(MAX(from.y, to.y) + reach + 1, 0, mask->size.height);

  for (int y = top; y < bottom; y++) {
    guint8 *row = mask->levels + (gsize) y * mask->size.width;

    for (int x = left; x < right; x++) {
      double across = x + 0.5 - from.x, down = y + 0.5 - from.y;
      double along = CLAMP((across * dx + down * dy) * per_length, 0, 1);

      across -= along * dx;
      down -= along * dy;

      double squared = across * across + down * down;
      if (squared < reach * reach)
        row[x] = cover(row[x], (guint8) (255 * MIN(reach - sqrt(squared), 1)), erases);
    }
  }
  return (GraftRect){left, top, right - left, bottom - top};
}

void
graft_mask_paint(GraftMask *mask, const guint8 *levels, gboolean erases)
{
  for (gsize i = 0, count = graft_size_pixels(mask->size); i < count; i++)
    mask->levels[i] = cover(mask->levels[i], levels[i], erases);
}

void
graft_mask_invert(GraftMask *mask)
{
  for (gsize i = 0, count = graft_size_pixels(mask->size); i < count; i++)
    mask->levels[i] = 255 - mask->levels[i];
}
