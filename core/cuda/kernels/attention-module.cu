/* All of attention's kernels. */
#include "cuda/attention/arguments.h"
#include "cuda/kernels/attention.cu"
#include "cuda/kernels/flash.cu"

GRAFT_ATTENTION_KERNELS(CHECK_KERNEL)
