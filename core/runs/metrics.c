#include "runs/metrics.h"

#include "base/file.h"
#include "base/format.h"

#include <math.h>

static const struct {
  const char *name;
  gsize offset;
} columns[] = {
  {"loss", offsetof(GraftMetric, loss)},
  {"learning_rate", offsetof(GraftMetric, learning_rate)},
  {"validation_loss", offsetof(GraftMetric, validation_loss)},
  {"seconds", offsetof(GraftMetric, seconds)},
  {"gradient_norm", offsetof(GraftMetric, gradient_norm)},
  {"video_validation_loss", offsetof(GraftMetric, video_validation_loss)},
  {"action_validation_loss", offsetof(GraftMetric, action_validation_loss)},
};

static gsize
count_columns(gboolean has_parts)
{
  return G_N_ELEMENTS(columns) - (has_parts ? 0 : 2);
}

GraftMetric
graft_metric_blank(int step)
{
  return (GraftMetric){step, NAN, NAN, NAN, NAN, NAN, NAN, NAN};
}

gboolean
graft_metrics_have_parts(const char *folder)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_METRICS, NULL);
  g_autoptr(GMappedFile) file = graft_file_map(path, NULL);
  gssize head = file != NULL ? (gssize) MIN(g_mapped_file_get_length(file), 256) : 0;

  return head > 0 && g_strstr_len(g_mapped_file_get_contents(file), head,
                                  columns[G_N_ELEMENTS(columns) - 1].name) != NULL;
}

static gboolean
parse_row(char *line, GraftMetric *row)
{
  double value = 0;

  if (!graft_parse_double(strsep(&line, ","), &value) || value < 0 || value > G_MAXINT)
    return FALSE;
  *row = graft_metric_blank((int) value);
  for (gsize i = 0; i < G_N_ELEMENTS(columns) && line != NULL; i++)
    if (graft_parse_double(strsep(&line, ","), &value))
      G_STRUCT_MEMBER(float, row, columns[i].offset) = (float) value;
  return TRUE;
}

GArray *
graft_metrics_read(const char *folder, int last_step)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_METRICS, NULL);
  g_autofree char *text = graft_file_read_text(path, 8192 * GRAFT_MIB, NULL);
  GArray *rows = g_array_new(FALSE, FALSE, sizeof(GraftMetric));
  GraftMetric row;

  for (char *line, *rest = text; (line = strsep(&rest, "\n")) != NULL && rest != NULL;)
    if (parse_row(line, &row) && row.step <= last_step)
      g_array_append_val(rows, row);
  return rows;
}

void
graft_metrics_format(GString *text, const GraftMetric *row, gboolean has_parts)
{
  g_string_append_printf(text, "%d", row->step);
  for (gsize i = 0; i < count_columns(has_parts); i++) {
    float value = G_STRUCT_MEMBER(float, row, columns[i].offset);
    g_string_append_printf(text, ",%s", isfinite(value) ? graft_format_float(value).text : "");
  }
  g_string_append_c(text, '\n');
}

gboolean
graft_metrics_write(const char *folder, const GArray *rows, gboolean has_parts, GError **error)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_METRICS, NULL);
  g_autoptr(GString) text = g_string_new("step");

  for (gsize i = 0; i < count_columns(has_parts); i++)
    g_string_append_printf(text, ",%s", columns[i].name);
  g_string_append_c(text, '\n');
  for (guint i = 0; i < rows->len; i++)
    graft_metrics_format(text, &g_array_index(rows, GraftMetric, i), has_parts);
  return graft_file_write(path, text->str, text->len, error);
}
