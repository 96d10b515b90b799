#include "tests/rig.h"

void
rig_open(Rig *rig)
{
  g_autofree char *image = NULL;
  CUcontext context;

  g_assert_true(g_file_get_contents(g_getenv("KERNELS"), &image, NULL, NULL));
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuModuleLoadData(&rig->module, image));
  OK(cuStreamCreate(&rig->stream, CU_STREAM_NON_BLOCKING));
  OK(cuStreamCreate(&rig->other, CU_STREAM_NON_BLOCKING));
  OK(cuMemAlloc(&rig->in, RIG_BYTES));
  OK(cuMemAlloc(&rig->out, RIG_BYTES));
  OK(cuMemHostAlloc((void **) &rig->pinned, RIG_BYTES, 0));
}

CUfunction
rig_function(const Rig *rig, const char *name)
{
  CUfunction function;

  OK(cuModuleGetFunction(&function, rig->module, name));
  return function;
}

void
rig_launch(const Rig *rig, const char *name, guint blocks, guint threads, int planted)
{
  void *parameters[] = {(void *) &rig->in, (void *) &rig->out, &planted};

  OK(cuLaunchKernel(rig_function(rig, name), blocks, 1, 1, threads, 1, 1, 0, rig->stream,
                    parameters, NULL));
}

void
rig_upload(const Rig *rig, CUdeviceptr to, const void *data, gsize size)
{
  OK(cuMemcpyHtoDAsync(to, data, size, rig->stream));
}

void *
rig_download(const Rig *rig, CUdeviceptr from, gsize size)
{
  OK(cuMemcpyDtoHAsync(rig->pinned, from, size, rig->stream));
  OK(cuStreamSynchronize(rig->stream));
  return rig->pinned;
}

cublasHandle_t
rig_cublas(const Rig *rig)
{
  cublasHandle_t handle;

  OK(cublasCreate(&handle));
  OK(cublasSetStream(handle, rig->stream));
  return handle;
}

void *
rig_pointer(CUdeviceptr address)
{
  return (void *) (guintptr) address; // NOLINT(performance-no-int-to-ptr)
}
