/* The kernels that need no module of their own. */
#include "cuda/kernels/adapters.cu"
#include "cuda/kernels/columns.cu"
#include "cuda/kernels/conv.cu"
#include "cuda/kernels/delta-rule.cu"
#include "cuda/kernels/int8.cu"
#include "cuda/kernels/layer-norm.cu"
#include "cuda/kernels/lora.cu"
#include "cuda/kernels/loss.cu"
#include "cuda/kernels/optimizers.cu"
#include "cuda/kernels/rowwise.cu"
#include "cuda/kernels/unpack.cu"

GRAFT_CUDA_KERNELS(CHECK_KERNEL)
GRAFT_TILE_KERNELS(CHECK_KERNEL)
