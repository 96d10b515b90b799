/* One module for the driver to load. */
#include "cuda/kernels/adapters.cu"
#include "cuda/kernels/attention.cu"
#include "cuda/kernels/columns.cu"
#include "cuda/kernels/conv.cu"
#include "cuda/kernels/flash.cu"
#include "cuda/kernels/int8.cu"
#include "cuda/kernels/layer-norm.cu"
#include "cuda/kernels/optimisers.cu"
#include "cuda/kernels/rowwise.cu"
#include "cuda/kernels/training.cu"
#include "cuda/kernels/unpack.cu"

#define CHECK(name, Kind) \
  void (*const check_##name)(Graft##Kind##Arguments) __attribute__((unused)) = name;
GRAFT_CUDA_KERNELS(CHECK)
GRAFT_TILE_KERNELS(CHECK)
