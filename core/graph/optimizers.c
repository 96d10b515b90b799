#include "graph/optimizers.h"

#include "base/error.h"

#define INFO(id, kernel, name, ...) {.title = __VA_ARGS__},
#define NAME(id, kernel, name, ...) name,

const GraftOptimizerInfo graft_optimizers[] = {GRAFT_OPTIMIZERS(INFO)};
const char *const graft_optimizer_names[] = {GRAFT_OPTIMIZERS(NAME) NULL};
