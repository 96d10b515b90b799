/* A libcuda.so.1 with no GPU, which only takes the kernels that cuDNN has compiled. Each call has
 * more parameters than it is given here. */

#define CALL(name, result, ...) \
  unsigned name(__VA_ARGS__);   \
  unsigned name(__VA_ARGS__)    \
  {                             \
    return result;              \
  }

#define NOT_SUPPORTED 801

static unsigned
give_handle(void **handle)
{
  static char anything;

  *handle = &anything;
  return 0;
}

CALL(cuLibraryLoadData, give_handle(library), void **library)
CALL(cuLibraryGetKernel, give_handle(kernel), void **kernel)
CALL(cuLibraryUnload, 0, void)
CALL(cuKernelSetAttribute, 0, void)

/* cuDNN only wants to find these. */
#define REFUSED(name) CALL(name, NOT_SUPPORTED, void)
REFUSED(cuCtxGetCurrent)
REFUSED(cuCtxGetLimit)
REFUSED(cuCtxPopCurrent)
REFUSED(cuCtxPushCurrent)
REFUSED(cuDeviceGet)
REFUSED(cuDeviceGetCount)
REFUSED(cuDriverGetVersion)
REFUSED(cuGetErrorName)
REFUSED(cuGetErrorString)
REFUSED(cuKernelGetAttribute)
REFUSED(cuLaunchCooperativeKernel)
REFUSED(cuLaunchKernel)
REFUSED(cuLaunchKernelEx)
REFUSED(cuLibraryLoadFromFile)
REFUSED(cuLinkAddData)
REFUSED(cuLinkComplete)
REFUSED(cuLinkCreate)
REFUSED(cuLinkDestroy)
REFUSED(cuOccupancyMaxPotentialClusterSize)
REFUSED(cuStreamGetCtx)
