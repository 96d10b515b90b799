/* `graft-cli grid`: generates every cell, and saves the sheet. */
#include "tools/grid.h"

#include "base/file.h"
#include "io/json.h"
#include "tools/bench-session.h"

static gboolean
check_output(const GraftOptions *options, GError **error)
{
  if (options->output == NULL || !graft_has_extension(options->output, "png") ||
      g_file_test(options->output, G_FILE_TEST_IS_DIR))
    return graft_refuse_option(
      error, "output",
      _("The grid needs an output file. Set --output to a name that ends in .png."));
  if (!options->overwrite && g_file_test(options->output, G_FILE_TEST_EXISTS))
    return graft_refuse(error, _("“%s” exists. Choose another --output, or add --overwrite."),
                        options->output);

  g_autofree char *folder = g_path_get_dirname(options->output);
  return graft_folder_make(folder, error);
}

static json_t *
titles_to_json(GStrv titles)
{
  json_t *list = json_array();

  for (char **title = titles; *title != NULL; title++)
    json_array_append_new(list, graft_json_string(*title));
  return list;
}

static char *
report(const GraftGrid *grid, const char *path, guint cells, GraftBenchCosts costs, double seconds)
{
  g_autoptr(json_t) root = json_pack(
    "{s:o, s:o, s:o, s:o, s:i, s:i, s:i, s:{s:f, s:f, s:f, s:f}}", "path", graft_json_string(path),
    "title", graft_json_string(grid->title), "columns", titles_to_json(grid->column_titles), "rows",
    titles_to_json(grid->row_titles), "cells", (int) cells, "models_loaded", costs.models,
    "times_planned", costs.pipelines, "seconds", "loading", costs.loading, "cells",
    seconds - costs.loading, "denoising", costs.denoising, "decoding", costs.decoding);

  return graft_json_to_text(root);
}

static gboolean
check_cells(const GraftGrid *grid, guint made, const GraftChannel *channel, GError **error)
{
  for (int i = 0; i < grid->columns * grid->rows; i++) {
    const GraftGridCell *cell = &grid->cells[i];

    if (cell->request == NULL && made == 0)
      return graft_refuse(error, _("“%s” has no checkpoint of step %d."), cell->folder, cell->step);
    if (cell->request == NULL) {
      graft_channel_notice(channel,
                           _("Some cells stay empty, since “%s” has no checkpoint of step %d."),
                           cell->folder, cell->step);
      break;
    }
  }
  return TRUE;
}

GraftEvent *
graft_write_grid(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GraftGrid) grid = graft_grid_new(options, error);

  if (grid == NULL || !check_output(options, error))
    return NULL;

  g_autoptr(GArray) order = graft_grid_order(grid);
  g_autoptr(GraftSheet) sheet = graft_sheet_new(grid);
  g_autoptr(GraftCommand) command = graft_command_new_request();
  g_autoptr(GraftBenchSession) session = graft_bench_session_new();
  g_auto(GraftServing) serving = graft_serving_start(command, channel);
  gint64 start = g_get_monotonic_time();
  guint with_lora = 0;

  GRAFT_FOR_ELEMENTS (const int, cell, order) {
    g_ptr_array_add(command->requests, graft_options_copy(grid->cells[*cell].request));
    with_lora += grid->cells[*cell].request->lora != NULL;
  }
  if (!check_cells(grid, with_lora, channel, error))
    return NULL;
  GRAFT_FOR_ELEMENTS (const int, cell, order) {
    g_autoptr(GraftImage) image = graft_bench_session_serve(session, &serving, cell_index, error);

    if (image == NULL)
      return NULL;
    graft_sheet_put(sheet, *cell, image);
    graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_CELL, .done = cell_index + 1,
                                             .total = order->len, .index = *cell});
  }

  g_autofree char *text =
    report(grid, options->output, order->len, graft_bench_session_costs(session),
           (double) (g_get_monotonic_time() - start) / G_USEC_PER_SEC);
  if (!graft_sheet_save(sheet, options->output, error))
    return NULL;
  return graft_event_copy(
    &(GraftEvent){GRAFT_EVENT_FINISHED, .path = options->output, .text = text});
}
