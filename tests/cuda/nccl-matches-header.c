/* Graft's own declarations of NCCL, checked against NVIDIA's by the compiler. */
#include "cuda/nccl-api.h"

#include <nccl.h>

#define SAME_VALUE(name, value) _Static_assert((int) (name) == (value), #name);
#define SAME_TYPE(name, ...) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)), #name);

GRAFT_NCCL_CONSTANTS(SAME_VALUE)
GRAFT_NCCL_CALLS(SAME_TYPE, ncclUniqueId)

_Static_assert(__builtin_types_compatible_p(__typeof__(&ncclGetErrorString),
                                            __typeof__(((GraftNcclApi *) 0)->ncclGetErrorString)),
               "ncclGetErrorString");
_Static_assert(__builtin_types_compatible_p(__typeof__(((ncclUniqueId *) 0)->internal),
                                            __typeof__(((GraftNcclId *) 0)->bytes)) &&
                 sizeof(ncclUniqueId) == sizeof(GraftNcclId),
               "ncclUniqueId");
