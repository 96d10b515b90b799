#include "cpu/cpu.h"

#include "base/host.h"
#include "build-config.h"
#include "cpu/kernel.h"
#include "cpu/onednn.h"
#include "graph/int8.h"

#include <sys/mman.h>

#define KERNELS_VERSION 3 /* is raised whenever they come to round otherwise */

typedef struct {
  const char *name;
  const GraftCpuKernel *const *kernels;
  GraftCpuConvert *convert;
  const GraftCpuMethod *bf16_methods; /* for each operation, or NULL; most have no kernel */
} InstructionSet;

typedef struct {
  GraftBackend parent;
  InstructionSet set;
  gboolean has_amx;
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

/* The result may be a gradient in fp32 all the same. */
static gboolean
has_bf16_factors(const GraftNode *node)
{
  int first = node->op == GRAFT_OP_CONV_WEIGHT_GRAD ? 0 : 1; /* after the addend, or q, or dy */

  return graft_working_type(node->in[first]) == GRAFT_BF16 &&
         graft_working_type(node->in[first + 1]) == GRAFT_BF16;
}

/* It never depends on how a weight is stored. */
static GraftCpuMethod
method_of(const CpuBackend *self, const GraftNode *node)
{
  const GraftCpuMethod *in_bf16 = self->set.bf16_methods;
  GraftCpuMethod method = {.kernel = self->set.kernels[node->op]};

  if (graft_is_int8(node))
    method.kernel = &graft_cpu_int8;
  else if (node->op == GRAFT_OP_INDEX_COPY)
    method.is_native = TRUE;
  else if (in_bf16 != NULL && in_bf16[node->op].kernel != NULL && has_bf16_factors(node) &&
           !graft_cpu_is_matvec(node))
    method = self->has_amx && node->op == GRAFT_OP_MATMUL
               ? (GraftCpuMethod){&graft_cpu_onednn_matmul, .is_native = TRUE}
               : in_bf16[node->op];
  method.convert = self->set.convert;
  return method;
}

static gsize
cpu_scratch_size(const GraftBackend *backend, const GraftNode *node)
{
  const CpuBackend *self = (const CpuBackend *) backend;
  return graft_cpu_scratch(method_of(self, node), node, self->threads) * sizeof(float);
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
  graft_cpu_run(method_of(self, call->node), &local);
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

/* For each thread, about what one core of a desktop CPU sustains. The ratios were measured on
 * Zen 5. Convolutions gain from Winograd's method in every precision. */
static GraftSpeeds
cpu_speeds(const GraftBackend *backend, GraftDataType precision)
{
  const CpuBackend *self = (const CpuBackend *) backend;
  double flops = 80e9 * self->threads;
  double products = precision == GRAFT_BF16 && self->set.bf16_methods != NULL ? 1.9 * flops : flops;

  return (GraftSpeeds){.flops = flops,
                       .memory = 20e9,
                       .link = 10e9,
                       .rates = {
                         [GRAFT_RATE_MATMUL] = products,
                         [GRAFT_RATE_CONV] = 2.4 * flops,
                         [GRAFT_RATE_ATTENTION] = 0.8 * products,
                         [GRAFT_RATE_ATTENTION_GRAD] = 0.7 * products,
                       }};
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

static InstructionSet
choose_instruction_set(gboolean allows_bf16)
{
#ifdef __x86_64__
  static const GraftCpuMethod bf16_methods[GRAFT_N_OPS] = {
    [GRAFT_OP_MATMUL] = {&graft_cpu_matmul_bf16, .is_native = TRUE, .rounds = IN(MATMUL_B)},
    [GRAFT_OP_CONV] = {&graft_cpu_conv_bf16, .rounds = IN(CONV_WEIGHT)},
    [GRAFT_OP_CONV_INPUT_GRAD] = {&graft_cpu_conv_input_grad_bf16,
                                  .rounds = IN(CONV_INPUT_GRAD_WEIGHT)},
    [GRAFT_OP_CONV_WEIGHT_GRAD] = {.kernel = &graft_cpu_conv_weight_grad_bf16},
    [GRAFT_OP_ATTENTION] = {&graft_cpu_attention_bf16, .is_native = TRUE},
    [GRAFT_OP_ATTENTION_GRAD] = {&graft_cpu_attention_grad_bf16, .is_native = TRUE},
  };
  const char *wanted = g_getenv("GRAFT_CPU_KERNELS");
  gboolean avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                  g_strcmp0(wanted, "portable") != 0;
  gboolean avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512vl") && g_strcmp0(wanted, "avx2") != 0;

  if (avx512 && allows_bf16 && __builtin_cpu_supports("avx512bf16") &&
      g_strcmp0(wanted, "avx512") != 0)
    return (InstructionSet){"avx512-bf16", graft_cpu_kernels_avx512, graft_cpu_convert_bf16,
                            bf16_methods};
  if (avx512)
    return (InstructionSet){"avx512", graft_cpu_kernels_avx512, graft_cpu_convert_avx512, NULL};
  if (avx2)
    return (InstructionSet){"avx2", graft_cpu_kernels_avx2, graft_cpu_convert_avx2, NULL};
#endif
  return (InstructionSet){"portable", graft_cpu_kernels_portable, graft_cpu_convert_portable, NULL};
}

static GraftBackend *
backend_new(InstructionSet set, int threads)
{
  CpuBackend *self = g_new0(CpuBackend, 1);
  g_autofree char *onednn = graft_onednn_describe();

  self->set = set;
  self->has_amx = graft_onednn_has_amx();
  self->threads = threads > 0 ? threads : graft_host_cpu_count();
  self->parent = (GraftBackend){
    .identity = g_strdup_printf("Graft %s, cpu, %s kernels %d, %d threads, %s", GRAFT_VERSION,
                                self->set.name, KERNELS_VERSION, self->threads, onednn),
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

GraftBackend *
graft_cpu_backend_new(int threads)
{
  return backend_new(choose_instruction_set(TRUE), threads);
}

GraftBackend *
graft_cpu_reference_new(int threads)
{
  return backend_new(choose_instruction_set(FALSE), threads);
}
