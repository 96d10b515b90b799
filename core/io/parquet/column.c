/* A column in memory. */
#include "io/parquet/format.h"

#include <math.h>

GraftColumn *
graft_column_new(const GraftParquetLeaf *leaf)
{
  GraftColumn *column = g_new0(GraftColumn, 1);

  column->starts = g_array_new(FALSE, FALSE, sizeof(guint));
  if (leaf->type == GRAFT_PARQUET_BYTES)
    column->texts = g_ptr_array_new_with_free_func((GDestroyNotify) g_bytes_unref);
  else
    column->numbers = g_array_new(FALSE, FALSE, sizeof(double));
  return column;
}

void
graft_column_free(GraftColumn *column)
{
  g_array_unref(column->starts);
  g_clear_pointer(&column->numbers, g_array_unref);
  g_clear_pointer(&column->texts, g_ptr_array_unref);
  g_free(column);
}

guint
graft_column_count_values(const GraftColumn *column)
{
  return column->texts != NULL ? column->texts->len : column->numbers->len;
}

void
graft_column_append(GraftColumn *column, const GraftColumn *source, guint index)
{
  if (column->texts != NULL) {
    g_ptr_array_add(column->texts,
                    source != NULL ? g_bytes_ref(source->texts->pdata[index]) : NULL);
  } else {
    double number = source != NULL ? g_array_index(source->numbers, double, index) : NAN;
    g_array_append_val(column->numbers, number);
  }
}

static guint
start_of(const GraftColumn *column, gint64 row)
{
  return g_array_index(column->starts, guint, row - column->first_row);
}

guint
graft_column_width(const GraftColumn *column, gint64 row)
{
  return row >= column->first_row && row - column->first_row + 1 < column->starts->len
           ? start_of(column, row + 1) - start_of(column, row)
           : 0;
}

double
graft_column_number(const GraftColumn *column, gint64 row, guint index)
{
  return column->numbers != NULL && index < graft_column_width(column, row)
           ? g_array_index(column->numbers, double, start_of(column, row) + index)
           : NAN;
}

GBytes *
graft_column_text(const GraftColumn *column, gint64 row, guint index)
{
  return column->texts != NULL && index < graft_column_width(column, row)
           ? column->texts->pdata[start_of(column, row) + index]
           : NULL;
}
