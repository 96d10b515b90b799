/* Parquet tables. A column that is read has exactly the table's rows. */
#include "io/parquet/parquet.h"

#include "fuzz.h"

#define MAX_COLUMNS 8 /* each has its own allowance of time */

static gboolean
read_column(const GraftParquet *file, const char *name)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftColumn) column = graft_parquet_read(file, name, &error);
  gint64 rows = graft_parquet_count_rows(file);

  if (!fuzz_outcome(column != NULL, error))
    return FALSE;
  g_assert_cmpint(column->starts->len, ==, rows + 1);
  for (gint64 row = 0; row < MIN(rows, 1000); row++) {
    GBytes *text = graft_column_text(column, row, graft_column_width(column, row) - 1);

    graft_column_number(column, row, graft_column_width(column, row) - 1);
    if (text != NULL)
      g_bytes_hash(text); /* reads every byte */
  }
  return TRUE;
}

gboolean
fuzz_parquet(const char *data, gsize size)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GBytes) content = g_bytes_new_static(data, size);
  g_autoptr(GraftParquet) file = graft_parquet_new(content, &error);
  gboolean taken = TRUE;

  if (!fuzz_outcome(file != NULL, error))
    return FALSE;

  g_auto(GStrv) names = graft_parquet_list_columns(file);
  for (int i = 0; names[i] != NULL && i < MAX_COLUMNS; i++)
    taken &= read_column(file, names[i]);
  return taken;
}
