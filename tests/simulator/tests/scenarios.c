/* Uses of the driver, most of them with a fault that can be planted. */
#include "tests/rig.h"

static gboolean
is(const Rig *rig, const char *variant)
{
  return g_str_equal(rig->argument, variant);
}

void
scenario_kernel(Rig *rig)
{
  rig_launch(rig, rig->argument, 2, 64, rig->planted);
}

void
scenario_overrun(Rig *rig)
{
  rig_launch(rig, "copy", RIG_BYTES / 4 / 256, 256, rig->planted);
}

void
scenario_host_pointer(Rig *rig)
{
  static guint32 on_host[32];

  if (rig->planted)
    rig->in = (guintptr) on_host;
  rig_launch(rig, "copy", 1, 32, 0);
}

void
scenario_freed(Rig *rig)
{
  rig_launch(rig, "copy", 1, 32, 0);
  if (!rig->planted)
    OK(cuStreamSynchronize(rig->stream));
  OK(cuMemFree(rig->in));
}

void
scenario_dereference(Rig *rig)
{
  volatile guint32 *word = rig->planted ? rig_pointer(rig->in) : rig->pinned;

  *word = 1;
}

void
scenario_instruction(Rig *rig)
{
  const char *sound = "cp.async.commit_group";
  g_autofree char *text = g_strdup_printf(
    ".version 8.0\n.target sm_%d\n.address_size 64\n.visible .entry odd()\n{\n%s;\n}\n",
    rig->planted && is(rig, "target") ? 75 : 80,
    rig->planted && is(rig, "modifier") ? "cp.async.commit_group.soon" : sound);

  OK(cuModuleLoadData(&rig->module, text));
  rig_launch(rig, "odd", 1, 1, 0);
}

static void
order_streams(CUstream first, CUstream second)
{
  CUevent event;

  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuEventRecord(event, first));
  OK(cuStreamWaitEvent(second, event, 0));
  OK(cuEventDestroy(event));
}

void
scenario_stream_wait(Rig *rig)
{
  OK(cuMemcpyHtoDAsync(rig->in, rig->pinned, 128, rig->other));
  if (!rig->planted)
    order_streams(rig->other, rig->stream);
  rig_launch(rig, "copy", 1, 32, 0);
}

/* The upload runs after the kernel either way, so the values are right and only clocks can tell. */
void
scenario_stream_reuse(Rig *rig)
{
  rig_launch(rig, "copy", 1, 32, 0);
  if (!rig->planted && is(rig, "waiting"))
    order_streams(rig->stream, rig->other);
  OK(cuMemcpyHtoDAsync(rig->in + (!rig->planted && is(rig, "beside") ? 128 : 124), rig->pinned, 128,
                       rig->other));
}

void
scenario_staging(Rig *rig)
{
  rig_upload(rig, rig->in, rig->pinned, 128);
  if (!rig->planted)
    OK(cuStreamSynchronize(rig->stream));
  rig->pinned[31] = 7;
}

void
scenario_late(Rig *rig)
{
  g_assert_cmphex(*(guint32 *) rig_download(rig, rig->in, 4), ==, 0xffffffff);
  rig->pinned[0] = 0x01010101;
  OK(cuMemsetD8Async(rig->in, 1, 4, rig->stream));
  OK(cuMemcpyDtoHAsync(rig->pinned, rig->in, 4, rig->stream));
  OK(cuStreamSynchronize(rig->other));
  g_assert_cmphex(rig->pinned[0], ==, 0xffffffff);
  OK(cuStreamSynchronize(rig->stream));
  g_assert_cmphex(rig->pinned[0], ==, 0x01010101);
}

/* Multiplies two batches of 4 x 4 matrices whose columns are 8 elements apart. */
static void
multiply(cublasHandle_t handle, CUdeviceptr operands, CUdeviceptr result, int result_stride)
{
  const float one = 1, zero = 0;

  OK(cublasGemmStridedBatchedEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one,
                                rig_pointer(operands), CUDA_R_32F, 8, 8, rig_pointer(operands),
                                CUDA_R_32F, 8, 8, &zero, rig_pointer(result), CUDA_R_32F, 8,
                                result_stride, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

void
scenario_overlap(Rig *rig)
{
  if (is(rig, "operand"))
    multiply(rig_cublas(rig), rig->in, rig->in + (rig->planted ? 12 : 16), 32);
  else
    multiply(rig_cublas(rig), rig->in, rig->out, rig->planted ? 5 : 4);
}

void
scenario_capture(Rig *rig)
{
  cublasHandle_t handle = rig_cublas(rig);
  CUdeviceptr address;
  CUgraph graph;

  OK(cublasSetWorkspace(handle, rig_pointer(rig->out + 1024), 1024));
  OK(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  if (rig->planted && is(rig, "allocation"))
    cuMemAlloc(&address, 4);
  if (rig->planted && is(rig, "wait"))
    cuStreamSynchronize(rig->stream);
  if (rig->planted && is(rig, "workspace"))
    OK(cublasSetStream(handle, rig->stream));
  multiply(handle, rig->in, rig->out, 32);
  OK(cuStreamEndCapture(rig->stream, &graph));
}

/* A graph in which a fill on another stream comes between two kernels, and beside a matmul. The
 * argument is the wait that is left out, or the rule that is broken. */
void
scenario_branches(Rig *rig)
{
  cublasHandle_t handle = rig_cublas(rig);
  CUgraphExec executable;
  CUgraph graph;

  OK(cublasSetWorkspace(handle, NULL, 0));
  OK(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  if (rig->planted && is(rig, "outside"))
    order_streams(rig->other, rig->stream);
  order_streams(rig->stream, rig->other);
  rig_launch(rig, "copy", 1, 32, 0);
  if (!(rig->planted && is(rig, "fork")))
    order_streams(rig->stream, rig->other);
  multiply(handle, rig->in + 1024, rig->out + 1024, 32);
  OK(cuMemsetD8Async(rig->in, 7, 128, rig->other));
  if (!(rig->planted && is(rig, "join")))
    order_streams(rig->other, rig->stream);
  rig_launch(rig, "copy", 1, 32, 0);
  order_streams(rig->other, rig->stream);
  OK(cuStreamEndCapture(rig->planted && is(rig, "end") ? rig->other : rig->stream, &graph));
  OK(cuGraphInstantiate(&executable, graph, 0));
  for (int i = 0; i < 2; i++)
    OK(cuGraphLaunch(executable, rig->stream));
  g_assert_cmpuint(*(guint8 *) rig_download(rig, rig->out, 4), ==, 7);
}

/* The capture fails, and both streams are out of it. */
void
scenario_unjoined(Rig *rig)
{
  CUgraph graph;

  OK(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  order_streams(rig->stream, rig->other);
  OK(cuMemsetD8Async(rig->in, 7, 128, rig->other));
  g_assert_cmpint(cuStreamEndCapture(rig->stream, &graph), ==, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  g_assert_null(graph);
}

static CUresult
try_launch(const Rig *rig, guint grid_y, guint threads, guint shared)
{
  return cuLaunchKernel(rig_function(rig, "bounded"), 1, grid_y, 1, threads, 1, 1, shared,
                        rig->stream, NULL, NULL);
}

/* The GPU has 16 MiB, and as many KiB of shared memory as the argument says. */
void
scenario_limits(Rig *rig)
{
  CUfunction function = rig_function(rig, "bounded");
  CUfunction_attribute dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  int most = (int) g_ascii_strtoll(rig->argument, NULL, 10) * 1024;
  CUdeviceptr address;

  OK(try_launch(rig, 65535, 1, 0));
  OK(try_launch(rig, 1, 64, 48 * 1024));
  g_assert_cmpint(try_launch(rig, 65536, 1, 0), ==, CUDA_ERROR_INVALID_VALUE);
  g_assert_cmpint(try_launch(rig, 0, 1, 0), ==, CUDA_ERROR_INVALID_VALUE);
  g_assert_cmpint(try_launch(rig, 1, 65, 0), ==, CUDA_ERROR_INVALID_VALUE);
  g_assert_cmpint(try_launch(rig, 1, 1, 48 * 1024 + 1), ==, CUDA_ERROR_INVALID_VALUE);
  g_assert_cmpint(cuFuncSetAttribute(function, dynamic, most + 1), ==, CUDA_ERROR_INVALID_VALUE);
  g_assert_cmpint(cuFuncSetAttribute(rig_function(rig, "strided"), dynamic, most), ==,
                  CUDA_ERROR_INVALID_VALUE);
  OK(cuFuncSetAttribute(function, dynamic, most));
  OK(try_launch(rig, 1, 1, most));

  g_assert_cmpint(cuMemAlloc(&address, 14 * RIG_BYTES + 1), ==, CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemAlloc(&address, 14 * RIG_BYTES));
}

static gpointer
open_on_thread(gpointer data)
{
  CUdeviceptr address;
  Rig rig;

  g_assert_cmpint(cuMemAlloc(&address, 4), ==, CUDA_ERROR_INVALID_CONTEXT);
  rig_open(&rig);
  for (int i = 0; i < 100; i++) {
    OK(cuMemsetD8Async(rig.in, i, 128, rig.stream));
    rig_launch(&rig, "copy", 1, 32, 0);
    g_assert_cmpint(*(guint8 *) rig_download(&rig, rig.out, 128), ==, i);
  }
  OK(cuDevicePrimaryCtxRelease(0));
  return NULL;
}

void
scenario_contexts(Rig *rig)
{
  GThread *threads[3];
  CUstream old = rig->stream;

  for (gsize i = 0; i < G_N_ELEMENTS(threads); i++)
    threads[i] = g_thread_new(NULL, open_on_thread, NULL);
  for (gsize i = 0; i < G_N_ELEMENTS(threads); i++)
    g_thread_join(threads[i]);
  OK(cuDevicePrimaryCtxRelease(0));
  rig_open(rig);
  OK(cuStreamSynchronize(rig->planted ? old : rig->stream));
}

/* Replays a graph three times, and then allocates. The argument is what must come back. */
void
scenario_step(Rig *rig)
{
  cublasHandle_t handle = rig_cublas(rig);
  CUgraphExec executable;
  CUdeviceptr address;
  CUgraph graph;

  OK(cublasSetWorkspace(handle, NULL, 0));
  OK(cuStreamBeginCapture(rig->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  rig_upload(rig, rig->in, rig->pinned, 128);
  rig_launch(rig, "copy", 1, 32, 0);
  multiply(handle, rig->in, rig->out + 1024, 32);
  OK(cuStreamEndCapture(rig->stream, &graph));
  OK(cuGraphInstantiate(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  OK(cuGraphUpload(executable, rig->stream));
  for (guint32 step = 1; step <= 3; step++) {
    guint32 expected = is(rig, "input") ? step : (is(rig, "constant") ? 0x3c3c3c3c : G_MAXUINT32);

    rig->pinned[0] = step;
    OK(cuGraphLaunch(executable, rig->stream));
    g_assert_cmpuint(*(guint32 *) rig_download(rig, rig->out, 4), ==, expected);
  }
  OK(cuGraphExecDestroy(executable));
  OK(cuMemAlloc(&address, is(rig, "constant") ? 70000 * RIG_BYTES : RIG_BYTES));
  OK(cuMemFree(address));
}

void
scenario_banks(Rig *rig)
{
  rig_launch(rig, "strided", 1, 32, (int) g_ascii_strtoll(rig->argument, NULL, 10));
}

void
scenario_failure(Rig *rig)
{
  CUdeviceptr address;

  g_assert_cmpint(cuMemAlloc(&address, 4), ==, CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemAlloc(&address, 4));
}
