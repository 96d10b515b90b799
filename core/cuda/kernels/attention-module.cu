/* All of attention's kernels. */
#include "cuda/kernels/attention-passes.cu"
#include "cuda/kernels/attention.cu"
#include "cuda/kernels/flash-atomic.cu"
#include "cuda/kernels/flash.cu"

GRAFT_ATTENTION_KERNELS(CHECK_KERNEL)
