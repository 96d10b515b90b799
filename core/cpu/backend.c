#include "cpu/cpu.h"

#include "base/host.h"
#include "build-config.h"
#include "cpu/kernel.h"
#include "cpu/onednn.h"
#include "graph/int8.h"

#include <sys/mman.h>

#define KERNELS_VERSION 2 /* is raised whenever they come to round otherwise */

typedef struct {
  GraftBackend parent;
  const GraftCpuKernel *const *kernels;
  gboolean multiplies_bf16;
  int threads;
  GraftThreadPool *pool; /* started by the first computation: planning needs none */
} CpuBackend;

static void *
pointer(GraftDeviceAddress address)
{
  return (void *) (guintptr) address.value; // NOLINT(performance-no-int-to-ptr)
}

static GraftDeviceAddress
cpu_map(GraftBackend *backend, const void *stored)
{
  return (GraftDeviceAddress){(guintptr) stored};
}

static const GraftCpuKernel *
kernel_of(const CpuBackend *self, const GraftNode *node)
{
  return graft_is_int8(node) ? &graft_cpu_int8 : self->kernels[node->op];
}

static gboolean
is_native(const CpuBackend *self, const GraftNode *node)
{
  return self->multiplies_bf16 && node->op == GRAFT_OP_MATMUL && !graft_is_int8(node) &&
         node->in[MATMUL_A]->type == GRAFT_BF16 && node->in[MATMUL_B]->type == GRAFT_BF16 &&
         !graft_is_quantised(node->in[MATMUL_B]);
}

static gsize
cpu_scratch_size(const GraftBackend *backend, const GraftNode *node)
{
  const CpuBackend *self = (const CpuBackend *) backend;
  if (is_native(self, node))
    return graft_cpu_native_matmul.scratch(node, self->threads) * sizeof(float);
  return graft_cpu_scratch(kernel_of(self, node), node, self->threads) * sizeof(float);
}

static gboolean
cpu_allocate(GraftBackend *backend, gsize size, GraftDeviceAddress *address, GError **error)
{
  void *memory =
    mmap(NULL, MAX(size, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  if (memory == MAP_FAILED) { // NOLINT(performance-no-int-to-ptr)
    g_autofree char *amount = g_format_size_full(size, G_FORMAT_SIZE_IEC_UNITS);
    return graft_fail(error,
                      _("Cannot allocate %s of RAM. Close other programs, or lower --resolution "
                        "or --batch-size."),
                      amount);
  }
  /* Strided reads of large matrices miss the TLB at every row of small pages. */
  madvise(memory, size, MADV_HUGEPAGE);
  *address = cpu_map(backend, memory);
  return TRUE;
}

static void
cpu_release(GraftBackend *backend, GraftDeviceAddress address, gsize size)
{
  munmap(pointer(address), MAX(size, 1));
}

static void
cpu_upload(GraftBackend *backend, GraftDeviceAddress to, const void *from, gsize size)
{
  memcpy(pointer(to), from, size);
}

static void
cpu_download(GraftBackend *backend, void *to, GraftDeviceAddress from, gsize size)
{
  memcpy(to, pointer(from), size);
}

static void
cpu_clear(GraftBackend *backend, GraftDeviceAddress address, gsize size)
{
  memset(pointer(address), 0, size);
}

static void
cpu_compute(GraftBackend *backend, const GraftCall *call)
{
  CpuBackend *self = (CpuBackend *) backend;

  if (self->pool == NULL)
    self->pool = graft_thread_pool_new(self->threads);

  GraftCpuCall local = {call->node, .scratch = pointer(call->scratch), .pool = self->pool,
                        .threads = self->threads};
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    local.in[i] = pointer(call->in[i]);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    local.out[i] = pointer(call->out[i]);
  if (is_native(self, call->node))
    graft_cpu_native_matmul.run(&local);
  else
    graft_cpu_run(kernel_of(self, call->node), &local);
}

static void
cpu_send(GraftBackend *backend, GraftStream stream, GraftDeviceAddress to, const void *from,
         gsize size)
{
  cpu_upload(backend, to, from, size);
}

static void
cpu_receive(GraftBackend *backend, GraftStream stream, void *to, GraftDeviceAddress from,
            gsize size)
{
  cpu_download(backend, to, from, size);
}

/* Everything is done as it is asked for, so there is nothing to wait for. */
static void
cpu_reserve_events(GraftBackend *backend, int count)
{
}

static void
cpu_event(GraftBackend *backend, GraftStream stream, int event)
{
}

/* For each thread, about what one core of a desktop CPU sustains. */
static GraftSpeeds
cpu_speeds(const GraftBackend *backend, GraftDataType precision)
{
  return (GraftSpeeds){80e9 * ((const CpuBackend *) backend)->threads, 20e9, 10e9, .int8_gain = 1};
}

static gboolean
cpu_wait(GraftBackend *backend, GError **error)
{
  return TRUE;
}

static void
cpu_free(GraftBackend *backend)
{
  CpuBackend *self = (CpuBackend *) backend;

  g_clear_pointer(&self->pool, graft_thread_pool_free);
  g_free(self);
}

static const char *
choose_kernels(const GraftCpuKernel *const **kernels)
{
#ifdef __x86_64__
  const char *wanted = g_getenv("GRAFT_CPU_KERNELS");
  gboolean avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                  g_strcmp0(wanted, "portable") != 0;

  if (avx2 && __builtin_cpu_supports("avx512f") && g_strcmp0(wanted, "avx2") != 0) {
    *kernels = graft_cpu_kernels_avx512;
    return "avx512";
  }
  if (avx2) {
    *kernels = graft_cpu_kernels_avx2;
    return "avx2";
  }
#endif
  *kernels = graft_cpu_kernels_portable;
  return "portable";
}

GraftBackend *
graft_cpu_backend_new(int threads)
{
  CpuBackend *self = g_new0(CpuBackend, 1);
  const char *kernels = choose_kernels(&self->kernels);
  g_autofree char *onednn = graft_onednn_describe();

  self->multiplies_bf16 = g_str_equal(kernels, "avx512") && graft_onednn_multiplies_bf16();
  self->threads = threads > 0 ? threads : graft_host_cpu_count();
  self->parent = (GraftBackend){
    .identity = g_strdup_printf("Graft %s, cpu, %s kernels %d, %d threads, %s", GRAFT_VERSION,
                                kernels, KERNELS_VERSION, self->threads, onednn),
    .capabilities.bias_epilogue = FALSE, /* dnnl_sgemm() has none */
    .free = cpu_free,
    .scratch_size = cpu_scratch_size,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .map = cpu_map,
    .upload = cpu_upload,
    .download = cpu_download,
    .clear = cpu_clear,
    .compute = cpu_compute,
    .wait = cpu_wait,
    .send = cpu_send,
    .receive = cpu_receive,
    .reserve_events = cpu_reserve_events,
    .record_event = cpu_event,
    .wait_event = cpu_event,
    .speeds = cpu_speeds,
  };
  return &self->parent;
}
