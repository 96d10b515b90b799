#include "graph/optimizer-table.h"

#include "base/error.h"
#include "base/size.h"
#include "graph/rules.h"

static gint64
adamw_8bit_words(gint64 matrices, gint64 rows, gint64 columns)
{
  gint64 count = matrices * rows * columns, tile = sizeof(GraftMomentTile) / sizeof(float);
  return count < GRAFT_LEAST_TILED ? 2 * count : graft_divide_up(count, GRAFT_TILE) * tile;
}

static gint64
adafactor_words(gint64 matrices, gint64 rows, gint64 columns)
{
  return matrices * (rows + columns);
}

#define INFO(id, kernel, name, ...) {.title = __VA_ARGS__},
#define NAME(id, kernel, name, ...) name,

const GraftOptimizerInfo graft_optimizers[] = {GRAFT_OPTIMIZERS(INFO)};
const char *const graft_optimizer_names[] = {GRAFT_OPTIMIZERS(NAME) NULL};
