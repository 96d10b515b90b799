/* Graft's own declarations of cuDNN, checked against NVIDIA's by the compiler. */
#include "cuda/attention/cudnn-api.h"

#include <cudnn.h>

#define SAME_VALUE(name, value) _Static_assert((int) (name) == (value), #name);
#define SAME_TYPE(name, ...)                                                                    \
  _Static_assert(                                                                               \
    __builtin_types_compatible_p(__typeof__(&(name)), __typeof__(((GraftCudnnApi *) 0)->name)), \
    #name);

GRAFT_CUDNN_CONSTANTS(SAME_VALUE)
GRAFT_CUDNN_CALLS(SAME_TYPE)
SAME_TYPE(cudnnGetVersion, )
SAME_TYPE(cudnnGetErrorString, )
