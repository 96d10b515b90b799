/* One module for the driver to load. */
#include "cuda/kernels/adapters.cu"
#include "cuda/kernels/attention.cu"
#include "cuda/kernels/columns.cu"
#include "cuda/kernels/conv.cu"
#include "cuda/kernels/flash.cu"
#include "cuda/kernels/int8.cu"
#include "cuda/kernels/layer-norm.cu"
#include "cuda/kernels/loss.cu"
#include "cuda/kernels/optimizers.cu"
#include "cuda/kernels/rowwise.cu"
#include "cuda/kernels/unpack.cu"

/* Each kernel exists, and takes the arguments that the host gives it. */
#define CHECK(name, Kind) \
  static_assert(sizeof(static_cast<void (*)(Graft##Kind##Arguments)>(name)) > 0);
GRAFT_CUDA_KERNELS(CHECK)
GRAFT_TILE_KERNELS(CHECK)
