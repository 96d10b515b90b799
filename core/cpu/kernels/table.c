#include "cpu/kernels/kernels.h"

#define DECLARE(id, kernel, ...) extern const GraftCpuKernel ISA(kernel);
#define ENTER(id, kernel, ...) &ISA(kernel),

GRAFT_OPS(DECLARE)
GRAFT_OPTIMIZERS(DECLARE)

const GraftCpuKernel *const ISA(kernels)[GRAFT_N_OPS] = {GRAFT_OPS(ENTER) GRAFT_OPTIMIZERS(ENTER)};
