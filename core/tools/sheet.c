#include "tools/grid.h"

#include <math.h>
#include <pango/pangocairo.h>

#define MAX_SIDE 16000
#define MAX_PIXELS 100e6
#define LEAST_CELL 128 /* a smaller image is enlarged, to leave room for its labels */
#define INK 32

struct GraftSheet {
  int columns, rows;
  char *title;
  GStrv column_titles, row_titles;
  GraftImage **images;
};

GraftSheet *
graft_sheet_new(const GraftGrid *grid)
{
  GraftSheet sheet = {grid->columns,
                      grid->rows,
                      g_strdup(grid->title),
                      g_strdupv(grid->column_titles),
                      g_strdupv(grid->row_titles),
                      g_new0(GraftImage *, (gsize) grid->columns * grid->rows)};
  return g_memdup2(&sheet, sizeof sheet);
}

void
graft_sheet_free(GraftSheet *sheet)
{
  for (int i = 0; i < sheet->columns * sheet->rows; i++)
    g_clear_pointer(&sheet->images[i], graft_image_unref);
  g_free(sheet->images);
  g_strfreev(sheet->column_titles);
  g_strfreev(sheet->row_titles);
  g_free(sheet->title);
  g_free(sheet);
}

/* The middle frame, with each pixel repeated @zoom times either way. */
static GraftImage *
take_frame(const GraftImage *image, int zoom)
{
  GraftSize from = image->size;
  GraftImage *frame = graft_image_new((GraftSize){from.width * zoom, from.height * zoom, 0});
  const guint8 *pixels = image->pixels + (gsize) 3 * from.width * from.height * (from.frames / 2);
  guint8 *to = frame->pixels;

  for (gsize y = 0; y < (gsize) frame->size.height; y++)
    for (gsize x = 0; x < (gsize) frame->size.width; x++, to += 3)
      memcpy(to, pixels + 3 * (y / zoom * from.width + x / zoom), 3);
  return frame;
}

void
graft_sheet_put(GraftSheet *sheet, int cell, GraftImage *image)
{
  int longest = MAX(image->size.width, image->size.height);
  int most = MIN(MAX_SIDE / MAX(sheet->columns, sheet->rows),
                 (int) sqrt(MAX_PIXELS / (sheet->columns * sheet->rows)));
  g_autoptr(GraftImage) frame = take_frame(image, MAX(MIN(LEAST_CELL, most) / longest, 1));

  g_clear_pointer(&sheet->images[cell], graft_image_unref);
  sheet->images[cell] = longest > most ? graft_image_scale(frame, graft_size_fit(frame->size, most))
                                       : graft_image_ref(frame);
}

static void
draw_image(GraftImage *page, const GraftImage *image, GraftRect room)
{
  gsize left = room.left + (room.width - image->size.width) / 2,
        top = room.top + (room.height - image->size.height) / 2, line = 3UL * image->size.width;

  for (gsize y = 0; y < (gsize) image->size.height; y++)
    memcpy(page->pixels + 3 * ((top + y) * page->size.width + left), image->pixels + y * line,
           line);
}

/* It is wrapped, cut short and centred vertically in @room. */
static void
draw_text(GraftImage *page, PangoLayout *layout, const char *text, GraftRect room)
{
  g_autofree char *valid = g_utf8_make_valid(text, -1);
  cairo_surface_t *surface = cairo_image_surface_create(CAIRO_FORMAT_A8, room.width, room.height);
  cairo_t *cairo = cairo_create(surface);
  int height = 0;

  pango_layout_set_text(layout, valid, -1);
  pango_layout_set_width(layout, room.width * PANGO_SCALE);
  pango_layout_set_height(layout, room.height * PANGO_SCALE);
  pango_layout_get_pixel_size(layout, NULL, &height);
  cairo_move_to(cairo, 0, floor((room.height - height) / 2.0));
  pango_cairo_show_layout(cairo, layout);
  cairo_surface_flush(surface);

  const guint8 *coverage = cairo_image_surface_get_data(surface);
  gsize stride = cairo_image_surface_get_stride(surface);
  for (gsize y = 0; coverage != NULL && y < (gsize) room.height; y++)
    for (gsize x = 0; x < (gsize) room.width; x++)
      memset(page->pixels + 3 * ((room.top + y) * page->size.width + room.left + x),
             graft_blend(INK, coverage[y * stride + x], 255), 3);
  cairo_destroy(cairo);
  cairo_surface_destroy(surface);
}

static PangoLayout *
layout_new(int size)
{
  g_autoptr(PangoFontMap) fonts = pango_cairo_font_map_new();
  PangoContext *context = pango_font_map_create_context(fonts);
  g_autoptr(PangoFontDescription) font = pango_font_description_from_string("Sans");
  PangoLayout *layout = pango_layout_new(context);

  pango_font_description_set_absolute_size(font, size * PANGO_SCALE);
  pango_layout_set_font_description(layout, font);
  pango_layout_set_wrap(layout, PANGO_WRAP_WORD_CHAR);
  pango_layout_set_ellipsize(layout, PANGO_ELLIPSIZE_END);
  g_object_unref(context);
  return layout;
}

static GraftSize
measure_cell(const GraftSheet *sheet)
{
  GraftSize cell = {1, 1, 0};

  for (int i = 0; i < sheet->columns * sheet->rows; i++) {
    if (sheet->images[i] != NULL) {
      cell.width = MAX(cell.width, sheet->images[i]->size.width);
      cell.height = MAX(cell.height, sheet->images[i]->size.height);
    }
  }
  return cell;
}

gboolean
graft_sheet_save(const GraftSheet *sheet, const char *path, GError **error)
{
  GraftSize cell = measure_cell(sheet);
  int font = MAX(cell.width / 20, 13), gap = font / 2, band = 4 * font;
  int left = gap + (*sheet->row_titles[0] != '\0' ? 11 * font + gap : 0),
      top = band + (*sheet->column_titles[0] != '\0' ? band : 0);
  g_autoptr(PangoLayout) layout = layout_new(font);
  g_autoptr(GraftImage) page = graft_image_new((GraftSize){
    left + sheet->columns * (cell.width + gap), top + sheet->rows * (cell.height + gap), 0});

  memset(page->pixels, 255, 3 * graft_size_pixels(page->size));
  draw_text(page, layout, sheet->title, (GraftRect){gap, 0, page->size.width - 2 * gap, band});
  for (int row = 0; left > gap && row < sheet->rows; row++)
    draw_text(page, layout, sheet->row_titles[row],
              (GraftRect){gap, top + row * (cell.height + gap), left - 2 * gap, cell.height});
  pango_layout_set_alignment(layout, PANGO_ALIGN_CENTER);
  for (int column = 0; top > band && column < sheet->columns; column++)
    draw_text(page, layout, sheet->column_titles[column],
              (GraftRect){left + column * (cell.width + gap), band, cell.width, band});
  for (int i = 0; i < sheet->columns * sheet->rows; i++) {
    GraftRect room = {left + i % sheet->columns * (cell.width + gap),
                      top + i / sheet->columns * (cell.height + gap), cell.width, cell.height};

    if (sheet->images[i] != NULL)
      draw_image(page, sheet->images[i], room);
    else
      draw_text(page, layout, "–", room);
  }
  return graft_image_save_png(page, path, error);
}
