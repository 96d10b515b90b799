#include "train/checkpoint/logger.h"

#include "base/file.h"
#include "base/format.h"

#include <math.h>

#define LOSSES_HEADER "step,picture,timestep,loss\n"
#define MAX_BYTES (8192 * GRAFT_MIB)

/* FALSE for the header, and for what is not a row up to @last_step. */
static gboolean
add_loss_row(GraftImageLosses *image_losses, const char *line, int last_step)
{
  g_auto(GStrv) cells = g_strsplit(line, ",", 5);
  double step = 0, timestep = 0, loss = 0;
  guint64 image = 0;

  if (g_strv_length(cells) != 4 || !graft_parse_double(cells[0], &step) || step > last_step ||
      !g_ascii_string_to_unsigned(cells[1], 16, 0, G_MAXUINT64, &image, NULL) ||
      !graft_parse_double(cells[2], &timestep) || !graft_parse_double(cells[3], &loss))
    return FALSE;
  graft_image_losses_add(image_losses, image, (float) timestep, (float) loss);
  return TRUE;
}

static gboolean
open_losses(GraftLogger *self, const char *folder, int step, GError **error)
{
  g_autofree char *path = g_build_filename(folder, "picture-losses.csv", NULL);
  g_autofree char *text = graft_file_read_text(path, MAX_BYTES, NULL);
  g_autoptr(GString) kept = g_string_new(LOSSES_HEADER);

  for (char *line, *rest = text; (line = strsep(&rest, "\n")) != NULL && rest != NULL;)
    if (add_loss_row(self->image_losses, line, step))
      g_string_append_printf(kept, "%s\n", line);
  if (!graft_file_write(path, kept->str, kept->len, error))
    return FALSE;
  graft_log_file_open(&self->losses, g_steal_pointer(&path));
  return TRUE;
}

gboolean
graft_logger_replace_rows(GraftLogger *self, const char *folder, const GArray *rows, GError **error)
{
  if (!graft_metrics_write(folder, rows, self->has_parts, error))
    return FALSE;
  graft_log_file_clear(&self->metrics);
  graft_log_file_open(&self->metrics, g_build_filename(folder, GRAFT_RUN_METRICS, NULL));
  return TRUE;
}

gboolean
graft_logger_open(GraftLogger *self, const char *folder, int step, const GArray *rows,
                  GError **error)
{
  self->image_losses = graft_image_losses_new();

  GRAFT_FOR_ELEMENTS (const GraftMetric, row, rows) {
    graft_trend_note_training(&self->trend, row->loss);
    graft_trend_note(&self->trend, row->step, row->validation_loss);
  }
  return open_losses(self, folder, step, error) &&
         graft_logger_replace_rows(self, folder, rows, error);
}

void
graft_logger_clear(GraftLogger *self)
{
  graft_log_file_clear(&self->metrics);
  graft_log_file_clear(&self->losses);
  g_clear_pointer(&self->image_losses, graft_image_losses_free);
}

void
graft_logger_add_loss(GraftLogger *self, int step, GraftSeenItem seen, float loss)
{
  guint64 image = seen.item->image->digest.low;
  float plain = loss / seen.weight;

  if (!isfinite(plain))
    return;
  graft_image_losses_add(self->image_losses, image, seen.timestep, plain);
  g_string_append_printf(self->losses.waiting, "%d,%016" G_GINT64_MODIFIER "x,%s,%s\n", step, image,
                         graft_format_float(seen.timestep).text, graft_format_float(plain).text);
}

gboolean
graft_logger_flush(GraftLogger *self, GError **error)
{
  return graft_log_file_flush(&self->metrics, error) && graft_log_file_flush(&self->losses, error);
}
