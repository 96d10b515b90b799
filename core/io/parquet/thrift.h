/* Reading bytes within bounds, and on that, Thrift's compact protocol, in which Parquet describes
 * itself. A cursor that has failed is at its end and gives zeros, so one final check will do. */
#pragma once

#include <glib.h>

typedef struct {
  const guint8 *at, *end;
  gboolean failed;
} GraftCursor;

static inline gsize
graft_cursor_left(const GraftCursor *cursor)
{
  return cursor->end - cursor->at;
}

/* Is FALSE. */
gboolean graft_cursor_fail(GraftCursor *cursor);

/* A cursor on the next @size bytes. */
GraftCursor graft_cursor_take(GraftCursor *cursor, guint64 size);
guint64 graft_cursor_fixed(GraftCursor *cursor, int bytes); /* little-endian */
guint64 graft_cursor_varint(GraftCursor *cursor);
gint64 graft_cursor_zigzag(GraftCursor *cursor);

typedef struct {
  gint64 id;
  int type;
} GraftThriftField;

/* Steps through a structure, from a @field of zeros. Read or skip each before the next. */
gboolean graft_thrift_next(GraftCursor *cursor, GraftThriftField *field);
void graft_thrift_skip(GraftCursor *cursor, GraftThriftField field);

/* Each fails the cursor if @field is of another type. */
gint64 graft_thrift_integer(GraftCursor *cursor, GraftThriftField field); /* or a boolean */
GraftCursor graft_thrift_binary(GraftCursor *cursor, GraftThriftField field);
gboolean graft_thrift_enter(GraftCursor *cursor, GraftThriftField field);   /* a structure */
gsize graft_thrift_enter_list(GraftCursor *cursor, GraftThriftField field); /* of structures */

/* Reads a structure's integers into those of @targets that are not NULL, by their ids. */
typedef gint64 *GraftThriftTargets[12];
void graft_thrift_integers(GraftCursor *cursor, GraftThriftTargets targets);
