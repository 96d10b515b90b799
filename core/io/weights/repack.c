#include "io/weights/repack.h"

#include "graph/int8-rules.h"

#include <math.h>

#define TILE_ROWS 128
#define TILE_COLUMNS 4
#define CONVROT_SPAN 64 /* values of a ConvRot block that share a scale */

/* A place in a matrix. */
typedef struct {
  gint64 row, column;
} Place;

static gint64
count_columns(const GraftStoredTensor *tensor)
{
  return graft_shape_elements(tensor->shape) / tensor->shape.dims[0];
}

gsize
graft_tiled_scale_bytes(gint64 rows, gint64 columns)
{
  return graft_round_up(rows, TILE_ROWS) * graft_round_up(columns, TILE_COLUMNS);
}

/* The scale of the @span values at @place. Within a tile, rows that are 32 apart are neighbours. */
static guint8
tiled_scale(const GraftStoredTensor *tensor, Place place, int span)
{
  gint64 row = tensor->separate.first_row + place.row, column = place.column / span;
  gint64 tiles_across = graft_divide_up(count_columns(tensor) / span, TILE_COLUMNS);
  gint64 tile = row / TILE_ROWS * tiles_across + column / TILE_COLUMNS;
  gint64 within = row % 32 * 16 + row % TILE_ROWS / 32 * TILE_COLUMNS + column % TILE_COLUMNS;

  if (place.column >= count_columns(tensor))
    return 0;
  return ((const guint8 *) tensor->separate.scales->data)[tile * TILE_ROWS * TILE_COLUMNS + within];
}

float
graft_stored_value(const GraftStoredTensor *tensor, gint64 index)
{
  float value;

  graft_type_widen(tensor->type,
                   (const char *) tensor->data + index * graft_type_size(tensor->type), &value, 1);
  return value;
}

static float
row_scale(const GraftStoredTensor *tensor, gint64 row)
{
  const GraftStoredTensor *scales = tensor->separate.scales;
  return graft_stored_value(
    scales, graft_shape_elements(scales->shape) > 1 ? tensor->separate.first_row + row : 0);
}

/* Copies the codes of @count values, with zeros for those beyond the end of the row. */
static void
copy_codes(const GraftStoredTensor *tensor, Place place, gint64 count, guint8 *to)
{
  gint64 columns = count_columns(tensor), in_a_byte = tensor->type == GRAFT_NVFP4 ? 2 : 1;
  gint64 present = CLAMP(columns - place.column, 0, count);

  memset(to, 0, count / in_a_byte);
  if (present > 0)
    memcpy(to, (const guint8 *) tensor->data + (place.row * columns + place.column) / in_a_byte,
           present / in_a_byte);
}

/* graph/blocks.h has the layouts. */
static void
repack_fp8(const GraftStoredTensor *tensor, Place place, guint8 *block)
{
  float scale = tensor->separate.tiled ? ldexpf(1, tiled_scale(tensor, place, 32) - 127)
                                       : row_scale(tensor, place.row);

  memcpy(block, &scale, sizeof scale);
  copy_codes(tensor, place, 32, block + 4);
}

static void
repack_nvfp4(const GraftStoredTensor *tensor, Place place, guint8 *block)
{
  memcpy(block, &tensor->scale, sizeof tensor->scale);
  for (gint64 i = 0; i < 4; i++)
    block[4 + i] = tiled_scale(tensor, (Place){place.row, place.column + 16 * i}, 16);
  copy_codes(tensor, place, 64, block + 8);
}

static void
repack_convrot(const GraftStoredTensor *tensor, gint64 first, gint64 width, guint8 *block)
{
  guint32 mask = tensor->separate.group - 1;

  for (gint64 i = 0; i < 4; i++, first += CONVROT_SPAN) {
    Place place = {first / width, first % width};
    float scale = row_scale(tensor, place.row) / sqrtf((float) tensor->separate.group);

    memcpy(block + i * sizeof scale, &scale, sizeof scale);
    copy_codes(tensor, place, CONVROT_SPAN, block + 20 + i * CONVROT_SPAN);
  }
  memcpy(block + 16, &mask, sizeof mask);
}

/* The block that starts with value @first, if each row is padded with zeros to @width. */
static void
repack_block(const GraftStoredTensor *tensor, gint64 first, gint64 width, guint8 *block)
{
  Place place = {first / width, first % width};

  if (tensor->type == GRAFT_CONVROT)
    repack_convrot(tensor, first, width, block);
  else if (tensor->type == GRAFT_NVFP4)
    repack_nvfp4(tensor, place, block);
  else
    repack_fp8(tensor, place, block);
}

gboolean
graft_can_repack(GraftDataType type, GraftShape shape)
{
  gint64 block = graft_type_block(type);

  return shape.rank == 2 && shape.dims[1] % MIN(block, CONVROT_SPAN) == 0 &&
         graft_shape_elements(shape) % block == 0;
}

void
graft_repack(const GraftStoredTensor *tensor, gint64 first, gint64 count, guint8 *blocks)
{
  for (gint64 at = 0; at < count; at += graft_type_block(tensor->type))
    repack_block(tensor, first + at, count_columns(tensor),
                 blocks + graft_type_bytes(tensor->type, at));
}

gboolean
graft_repack_int8_row(const GraftStoredTensor *tensor, gint64 row, guint8 *to)
{
  gint64 columns = count_columns(tensor);

  if (tensor->type != GRAFT_CONVROT || tensor->separate.group != graft_int8_span(columns))
    return FALSE;

  float step = row_scale(tensor, row) / sqrtf((float) tensor->separate.group);
  copy_codes(tensor, (Place){row, 0}, graft_int8_pitch(columns), to);
  memcpy(to + graft_int8_depth(columns), &step, sizeof step);
  return TRUE;
}

void
graft_stored_expand(const GraftStoredTensor *tensor, gint64 first, gint64 count, float *values)
{
  if (!graft_needs_repacking(tensor)) {
    graft_type_expand(tensor->type, tensor->scale, tensor->data, first, count, values);
    return;
  }

  gint64 length = graft_type_block(tensor->type), columns = count_columns(tensor);
  gint64 width = graft_round_up(columns, length);
  guint8 block[2 * GRAFT_LARGEST_BLOCK];
  float decoded[GRAFT_LARGEST_BLOCK];

  for (gint64 done = 0, some; done < count; done += some) {
    Place place = {(first + done) / columns, (first + done) % columns};
    gint64 skipped = place.column % length;

    some = MIN(count - done, MIN(length - skipped, columns - place.column));
    repack_block(tensor, place.row * width + place.column - skipped, width, block);
    graft_type_widen(tensor->type, block, decoded, length);
    memcpy(values + done, decoded + skipped, some * sizeof(float));
  }
}
