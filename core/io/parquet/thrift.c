#include "io/parquet/thrift.h"

#define MAX_DEPTH 32

enum { STOP, YES, NO, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCTURE, UUID };

gboolean
graft_cursor_fail(GraftCursor *cursor)
{
  cursor->at = cursor->end;
  cursor->failed = TRUE;
  return FALSE;
}

GraftCursor
graft_cursor_take(GraftCursor *cursor, guint64 size)
{
  const guint8 *start = cursor->at;

  if (size > graft_cursor_left(cursor))
    graft_cursor_fail(cursor);
  if (cursor->failed)
    return *cursor;
  cursor->at += size;
  return (GraftCursor){start, cursor->at, FALSE};
}

guint64
graft_cursor_fixed(GraftCursor *cursor, int bytes)
{
  GraftCursor part = graft_cursor_take(cursor, bytes);
  guint64 value = 0;

  for (int i = 0; !part.failed && i < bytes; i++)
    value |= (guint64) part.at[i] << 8 * i;
  return value;
}

guint64
graft_cursor_varint(GraftCursor *cursor)
{
  guint64 value = 0;

  for (int shift = 0; shift < 64; shift += 7) {
    guint64 byte = graft_cursor_fixed(cursor, 1);

    value |= (byte & 0x7f) << shift;
    if (byte < 0x80)
      return cursor->failed ? 0 : value;
  }
  return graft_cursor_fail(cursor);
}

gint64
graft_cursor_zigzag(GraftCursor *cursor)
{
  guint64 value = graft_cursor_varint(cursor);
  return (gint64) (value >> 1 ^ -(value & 1));
}

gboolean
graft_thrift_next(GraftCursor *cursor, GraftThriftField *field)
{
  int header = (int) graft_cursor_fixed(cursor, 1);

  field->type = header & 15;
  if (field->type == STOP)
    return FALSE;
  field->id = header >> 4 != 0 ? field->id + (header >> 4) : (gint16) graft_cursor_zigzag(cursor);
  return !cursor->failed;
}

/* Every element takes at least a byte, which bounds their number. */
static gsize
read_list_header(GraftCursor *cursor, int *type)
{
  int header = (int) graft_cursor_fixed(cursor, 1);
  guint64 count = header >> 4 == 15 ? graft_cursor_varint(cursor) : (guint64) header >> 4;

  *type = header & 15;
  return count <= graft_cursor_left(cursor) ? count : (gsize) graft_cursor_fail(cursor);
}

/* A boolean is part of a field's header, but takes a byte as an element. */
static int
as_element(int type)
{
  return type == YES || type == NO ? BYTE : type;
}

static void
skip(GraftCursor *cursor, int type, int depth)
{
  static const int sizes[UUID + 1] = {[BYTE] = 1, [DOUBLE] = 8, [UUID] = 16};
  int types = 0;

  if (depth > MAX_DEPTH || type == STOP || type > UUID) {
    graft_cursor_fail(cursor);
  } else if (type >= I16 && type <= I64) {
    graft_cursor_varint(cursor);
  } else if (type == BINARY) {
    graft_cursor_take(cursor, graft_cursor_varint(cursor));
  } else if (type == LIST || type == SET) {
    for (gsize n = read_list_header(cursor, &types); n > 0 && !cursor->failed; n--)
      skip(cursor, as_element(types), depth + 1);
  } else if (type == MAP) {
    guint64 count = graft_cursor_varint(cursor);

    for (types = count > 0 ? (int) graft_cursor_fixed(cursor, 1) : 0; count > 0 && !cursor->failed;
         count--) {
      skip(cursor, as_element(types >> 4), depth + 1);
      skip(cursor, as_element(types & 15), depth + 1);
    }
  } else if (type == STRUCTURE) {
    for (GraftThriftField field = {0}; graft_thrift_next(cursor, &field);)
      skip(cursor, field.type, depth + 1);
  } else {
    graft_cursor_take(cursor, sizes[type]);
  }
}

void
graft_thrift_skip(GraftCursor *cursor, GraftThriftField field)
{
  skip(cursor, field.type, 0);
}

gint64
graft_thrift_integer(GraftCursor *cursor, GraftThriftField field)
{
  if (field.type == YES || field.type == NO)
    return field.type == YES;
  if (field.type == BYTE)
    return (gint64) graft_cursor_fixed(cursor, 1);
  return field.type <= I64 ? graft_cursor_zigzag(cursor) : graft_cursor_fail(cursor);
}

GraftCursor
graft_thrift_binary(GraftCursor *cursor, GraftThriftField field)
{
  if (field.type != BINARY)
    graft_cursor_fail(cursor);
  return graft_cursor_take(cursor, graft_cursor_varint(cursor));
}

gboolean
graft_thrift_enter(GraftCursor *cursor, GraftThriftField field)
{
  return field.type == STRUCTURE || graft_cursor_fail(cursor);
}

gsize
graft_thrift_enter_list(GraftCursor *cursor, GraftThriftField field)
{
  int type = STOP;
  gsize count = field.type == LIST ? read_list_header(cursor, &type) : 0;

  if (field.type != LIST || (count > 0 && type != STRUCTURE))
    return graft_cursor_fail(cursor);
  return count;
}

void
graft_thrift_integers(GraftCursor *cursor, GraftThriftTargets targets)
{
  for (GraftThriftField field = {0}; graft_thrift_next(cursor, &field);) {
    if ((guint64) field.id < sizeof(GraftThriftTargets) / sizeof *targets &&
        targets[field.id] != NULL)
      *targets[field.id] = graft_thrift_integer(cursor, field);
    else
      graft_thrift_skip(cursor, field);
  }
}
