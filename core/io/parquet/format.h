/* What the parts of the Parquet reader share. The numbers are those of the format. */
#pragma once

#include "io/parquet/parquet.h"
#include "io/parquet/thrift.h"

typedef enum {
  GRAFT_PARQUET_BOOLEAN,
  GRAFT_PARQUET_INT32,
  GRAFT_PARQUET_INT64,
  GRAFT_PARQUET_INT96,
  GRAFT_PARQUET_FLOAT,
  GRAFT_PARQUET_DOUBLE,
  GRAFT_PARQUET_BYTES,
  GRAFT_PARQUET_FIXED_BYTES,
} GraftParquetType;

typedef enum {
  GRAFT_ENCODING_PLAIN = 0,
  GRAFT_ENCODING_PLAIN_DICTIONARY = 2,
  GRAFT_ENCODING_RLE = 3,
  GRAFT_ENCODING_DELTA = 5,
  GRAFT_ENCODING_DELTA_LENGTHS = 6,
  GRAFT_ENCODING_DELTA_BYTES = 7,
  GRAFT_ENCODING_DICTIONARY = 8,
  GRAFT_ENCODING_SPLIT = 9,
} GraftParquetEncoding;

/* One column of one group of rows. */
typedef struct {
  gint64 codec, n_values, size, data_offset, dictionary_offset;
} GraftParquetChunk;

/* A column at the end of the schema's tree. */
typedef struct {
  char *name;
  gint64 type;
  gboolean is_unsigned, is_half, is_decimal, is_optional;
  int definition, repetition; /* their highest levels */
  GArray *chunks;             /* GraftParquetChunk, one for each group */
} GraftParquetLeaf;

struct GraftParquet {
  GBytes *content;
  GArray *leaves;     /* GraftParquetLeaf */
  GArray *group_rows; /* gint64 */
  gint64 n_rows;
};

/* The reading of one column. */
typedef struct {
  const GraftParquetLeaf *leaf;
  GraftColumn *column;
  GraftColumn *dictionary;        /* of the chunk in hand, or NULL; it has no rows */
  gint64 values_left, bytes_left; /* that may still be unpacked */
} GraftParquetReader;

GraftColumn *graft_column_new(const GraftParquetLeaf *leaf);
guint graft_column_count_values(const GraftColumn *column);
/* Appends the value at @index of @source, or with NULL for that, a null. */
void graft_column_append(GraftColumn *column, const GraftColumn *source, guint index);

/* Takes @amount from one of the reader's allowances, or refuses. */
gboolean graft_parquet_spend(gint64 *left, gint64 amount, GError **error);
gboolean graft_parquet_refuse_damaged(GError **error);

/* Runs of repeated or packed numbers of @bits each, which hold levels and dictionary indices. */
gboolean graft_parquet_unpack_runs(GraftCursor *data, int bits, guint32 *numbers, guint count);

/* Appends @count values to @values. @data lies within @page. */
gboolean graft_parquet_decode(GraftParquetReader *reader, gint64 encoding, GBytes *page,
                              GraftCursor data, guint count, GraftColumn *values, GError **error);
