#include "train/lora-module.h"

#include <math.h>

#define MAX_RANK 65536

typedef const GraftStoredTensor *const *Pieces;

/* 0 by 0 for what makes no matrix. */
typedef struct {
  gint64 rows, columns;
} Size;

static gboolean
is_lokr(Pieces pieces)
{
  for (GraftPiece piece = GRAFT_PIECE_W2; piece < GRAFT_N_PIECES; piece++)
    if (pieces[piece] != NULL)
      return TRUE;
  return FALSE;
}

static gboolean
is_usable(const GraftStoredTensor *tensor)
{
  return tensor != NULL && tensor->usable;
}

static gboolean
has_matrix(const GraftStoredTensor *whole, const GraftStoredTensor *up,
           const GraftStoredTensor *down)
{
  return whole != NULL ? whole->usable && up == NULL && down == NULL
                       : is_usable(up) && is_usable(down);
}

static Size
size_of(const GraftStoredTensor *tensor)
{
  gint64 count = graft_shape_elements(tensor->shape);

  return tensor->shape.rank > 0 && count > 0
           ? (Size){tensor->shape.dims[0], count / tensor->shape.dims[0]}
           : (Size){0};
}

/* Of @whole if there is one, or else of up·down. */
static Size
measure(const GraftStoredTensor *whole, const GraftStoredTensor *up, const GraftStoredTensor *down)
{
  if (whole != NULL)
    return size_of(whole);

  gint64 rank = size_of(down).rows;
  return rank >= 1 && rank <= MAX_RANK && size_of(up).columns == rank
           ? (Size){size_of(up).rows, size_of(down).columns}
           : (Size){0};
}

static Size
measure_parts(Pieces pieces)
{
  return is_lokr(pieces)
           ? measure(pieces[GRAFT_PIECE_W1], pieces[GRAFT_PIECE_W1_UP], pieces[GRAFT_PIECE_W1_DOWN])
           : (Size){1, 1};
}

static gboolean
divides_into(gint64 whole, gint64 parts, gint64 each)
{
  return parts > 0 && each > 0 && whole % parts == 0 && whole / parts == each;
}

static GraftModuleFault
check_magnitudes(Pieces pieces, const GraftLoraTarget *target)
{
  const GraftStoredTensor *tensor = pieces[GRAFT_PIECE_MAGNITUDES];
  const gint64 *dims = target->layer->shape.dims;
  gint64 count = graft_shape_elements(tensor->shape);

  if (is_lokr(pieces))
    return GRAFT_MODULE_MIXED;
  if (!tensor->usable)
    return GRAFT_MODULE_DAMAGED;
  if (g_str_has_suffix(tensor->name, ".dora_scale") && count == dims[1] &&
      size_of(tensor).rows == 1 && count > 1)
    return GRAFT_MODULE_BY_COLUMN;
  return count == dims[0] * target->shares ? GRAFT_MODULE_SOUND : GRAFT_MODULE_MISFIT;
}

GraftModuleFault
graft_module_check(const GraftModule *module, const GraftLoraTarget *target)
{
  Pieces pieces = module->tensors;
  GraftShape shape = target->layer->shape;
  gint64 rows = shape.dims[0];

  if (!has_matrix(pieces[GRAFT_PIECE_W2], pieces[GRAFT_PIECE_UP], pieces[GRAFT_PIECE_DOWN]) ||
      (is_lokr(pieces) &&
       !has_matrix(pieces[GRAFT_PIECE_W1], pieces[GRAFT_PIECE_W1_UP], pieces[GRAFT_PIECE_W1_DOWN])))
    return GRAFT_MODULE_INCOMPLETE;

  Size parts = measure_parts(pieces),
       each = measure(pieces[GRAFT_PIECE_W2], pieces[GRAFT_PIECE_UP], pieces[GRAFT_PIECE_DOWN]);
  if (!divides_into(rows * target->shares, parts.rows, each.rows) ||
      !divides_into(graft_shape_elements(shape) / rows, parts.columns, each.columns) ||
      shape.dims[1] % parts.columns != 0)
    return GRAFT_MODULE_MISFIT;
  if (is_lokr(pieces) && (target->swapped ? rows / 2 : rows) % each.rows != 0)
    return GRAFT_MODULE_INSEPARABLE;
  return pieces[GRAFT_PIECE_MAGNITUDES] != NULL ? check_magnitudes(pieces, target)
                                                : GRAFT_MODULE_SOUND;
}

gint64
graft_module_rank(const GraftModule *module)
{
  const GraftStoredTensor *down = module->tensors[GRAFT_PIECE_DOWN] != NULL
                                    ? module->tensors[GRAFT_PIECE_DOWN]
                                    : module->tensors[GRAFT_PIECE_W1_DOWN];
  return down != NULL ? down->shape.dims[0] : 0;
}

/* The pieces in fp32. */
typedef struct {
  float *of[GRAFT_N_PIECES];
} Values;

static void
values_clear(Values *values)
{
  for (GraftPiece piece = 0; piece < GRAFT_N_PIECES; piece++)
    g_free(values->of[piece]);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Values, values_clear)

/* FALSE unless all values are finite. */
static gboolean
widen(const GraftStoredTensor *stored, float **values)
{
  gint64 count = graft_shape_elements(stored->shape);

  *values = g_new(float, count);
  graft_type_widen(stored->type, stored->data, *values, count);
  for (gint64 i = 0; i < count; i++)
    if (!isfinite((*values)[i]))
      return FALSE;
  return TRUE;
}

static float *
grow_bank(GraftLoraReading *reading)
{
  return &g_array_index(g_array_set_size(reading->bank, reading->lora->elements), float, 0);
}

/* A share of a fused layer takes only those ranks that reach its rows, which undoes a fusing. */
static void
add_low_rank(GraftLoraReading *reading, const GraftLoraTarget *target, const Values *values,
             gint64 rank, double scale)
{
  const float *down = values->of[GRAFT_PIECE_DOWN], *up = values->of[GRAFT_PIECE_UP],
              *magnitudes = values->of[GRAFT_PIECE_MAGNITUDES];
  gint64 rows = target->layer->shape.dims[0], kept = 0,
         width = graft_shape_elements(target->layer->shape) / rows;
  g_autofree gint64 *ranks = g_new0(gint64, rank);

  for (gint64 k = 0; k < rank; k++) {
    gboolean reaches = target->shares == 1;

    for (gint64 row = 0; row < rows && !reaches; row++)
      reaches = up[graft_lora_target_row(target, row) * rank + k] != 0;
    if (reaches)
      ranks[kept++] = k;
  }
  if (kept == 0 && magnitudes == NULL)
    return;
  kept = MAX(kept, 1);

  GraftAdapterForm form = {kept, (float) (magnitudes != NULL ? scale : reading->strength * scale),
                           .has_magnitudes = magnitudes != NULL};
  GraftAdapter *adapter = graft_lora_add_form(reading->lora, target->layer, form);
  float *bank = grow_bank(reading);

  adapter->strength = reading->strength;
  adapter->divisor = reading->divisor;
  for (gint64 k = 0; k < kept; k++)
    memcpy(bank + adapter->a.offset + k * width, down + ranks[k] * width, width * sizeof(float));
  for (gint64 row = 0; row < rows; row++) {
    gint64 source = graft_lora_target_row(target, row);

    for (gint64 k = 0; k < kept; k++)
      bank[adapter->b.offset + row * kept + k] = up[source * rank + ranks[k]];
    if (magnitudes != NULL)
      bank[adapter->magnitudes.offset + row] = magnitudes[source];
  }
}

static float
small_factor(Pieces pieces, const Values *values, gint64 row, gint64 column)
{
  gint64 columns = measure_parts(pieces).columns;
  double sum = 0;

  if (values->of[GRAFT_PIECE_W1] != NULL)
    return values->of[GRAFT_PIECE_W1][row * columns + column];
  for (gint64 k = 0, rank = size_of(pieces[GRAFT_PIECE_W1_DOWN]).rows; k < rank; k++)
    sum += (double) values->of[GRAFT_PIECE_W1_UP][row * rank + k] *
           values->of[GRAFT_PIECE_W1_DOWN][k * columns + column];
  return (float) sum;
}

/* A share of a fused layer takes its own rows of the small factor. */
static void
add_kronecker(GraftLoraReading *reading, const GraftLoraTarget *target, Pieces pieces,
              const Values *values, double scale)
{
  gboolean is_whole = pieces[GRAFT_PIECE_W2] != NULL;
  Size parts = measure_parts(pieces);
  GraftAdapterForm form = {is_whole ? 0 : size_of(pieces[GRAFT_PIECE_DOWN]).rows,
                           (float) (reading->strength * scale),
                           .parts = {parts.rows / target->shares, parts.columns}};
  const GraftAdapter *adapter = graft_lora_add_form(reading->lora, target->layer, form);
  gint64 each = is_whole ? adapter->a.shape.dims[0] : adapter->b.shape.dims[0];
  float *bank = grow_bank(reading);

  memcpy(bank + adapter->a.offset, values->of[is_whole ? GRAFT_PIECE_W2 : GRAFT_PIECE_DOWN],
         graft_factor_count(adapter->a) * sizeof(float));
  if (!is_whole)
    memcpy(bank + adapter->b.offset, values->of[GRAFT_PIECE_UP],
           graft_factor_count(adapter->b) * sizeof(float));
  for (gint64 row = 0; row < form.parts[0]; row++)
    for (gint64 column = 0; column < parts.columns; column++)
      bank[adapter->kronecker.offset + row * parts.columns + column] =
        small_factor(pieces, values, graft_lora_target_row(target, row * each) / each, column);
}

gboolean
graft_module_add(const GraftModule *module, const GraftLoraTarget *target, double scale,
                 GraftLoraReading *reading)
{
  g_auto(Values) values = {0};

  if (!isfinite((float) scale) || !isfinite((float) (reading->strength * scale)))
    return FALSE;
  for (GraftPiece piece = 0; piece < GRAFT_N_PIECES; piece++)
    if (piece != GRAFT_PIECE_ALPHA && module->tensors[piece] != NULL &&
        !widen(module->tensors[piece], &values.of[piece]))
      return FALSE;
  if (is_lokr(module->tensors))
    add_kronecker(reading, target, module->tensors, &values, scale);
  else
    add_low_rank(reading, target, &values, graft_module_rank(module), scale);
  return TRUE;
}
