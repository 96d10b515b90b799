/* Parquet tables of numbers, texts and lists of them, as pyarrow, Polars and DuckDB write
 * them. Time and memory are bounded by the size of the file, whatever it claims. Errors give a
 * reason, and leave naming the file to the caller. */
#pragma once

#include "base/error.h"

typedef struct GraftParquet GraftParquet;

GraftParquet *graft_parquet_open(const char *path, GError **error);
GraftParquet *graft_parquet_new(GBytes *content, GError **error);
void graft_parquet_free(GraftParquet *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftParquet, graft_parquet_free)

gint64 graft_parquet_count_rows(const GraftParquet *file);

/* The members of a structure are columns of their own, called like "image:bytes". */
GStrv graft_parquet_list_columns(const GraftParquet *file);
gboolean graft_parquet_has_column(const GraftParquet *file, const char *name);

/* Lists within lists are flattened. A null value is NaN or NULL, and a null list is empty. */
typedef struct {
  gint64 first_row;
  GArray *starts;   /* guint: each row's first value, and then the number of values */
  GArray *numbers;  /* double; NULL in a column of texts */
  GPtrArray *texts; /* GBytes; NULL in a column of numbers */
} GraftColumn;

GraftColumn *graft_parquet_read(const GraftParquet *file, const char *name, GError **error);
/* Only the groups of rows that hold these, so the column may start earlier and end later. */
GraftColumn *graft_parquet_read_rows(const GraftParquet *file, const char *name, gint64 first,
                                     gint64 count, GError **error);
void graft_column_free(GraftColumn *column);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftColumn, graft_column_free)

/* How many values @row of the file has; 0 if it was not read. */
guint graft_column_width(const GraftColumn *column, gint64 row);
/* NaN or NULL where there is no such value. */
double graft_column_number(const GraftColumn *column, gint64 row, guint index);
GBytes *graft_column_text(const GraftColumn *column, gint64 row, guint index);
