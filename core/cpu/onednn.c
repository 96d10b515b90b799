#include "cpu/onednn.h"

#include <dnnl.h>
#include <omp.h>

/* The sizes are verified, so only a heap with no megabyte left fails here, as in g_malloc(). */
static void
require(dnnl_status_t status)
{
  if (status != dnnl_success)
    g_error("oneDNN failed with status %d", status);
}

void
graft_onednn_multiply(gint64 m, gint64 n, gint64 k, float scale, const float *a, gint64 a_stride,
                      gboolean transpose_a, const float *b, gint64 b_stride, gboolean transpose_b,
                      float *c, gint64 c_stride, gboolean accumulate)
{
  /* The thread pool has already shared out the work. This setting belongs to the calling thread. */
  omp_set_num_threads(1);

  require(dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k, scale, a, a_stride,
                     b, b_stride, accumulate ? 1 : 0, c, c_stride));
}

gboolean
graft_onednn_has_amx(void)
{
#ifdef __x86_64__
  unsigned wanted = dnnl_cpu_isa_avx512_core_amx;
  return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
#else
  return FALSE;
#endif
}

static gpointer
open_engine(gpointer unused)
{
  dnnl_engine_t engine = NULL;

  require(dnnl_engine_create(&engine, dnnl_cpu, 0));
  return engine;
}

/* The three operands of a matmul. oneDNN caches its kernels, so asking again is quick. */
static dnnl_primitive_desc_t
describe_matmul(dnnl_engine_t engine, const dnnl_dims_t sizes[3], const GraftMatrix matrices[3])
{
  dnnl_primitive_desc_t matmul = NULL;
  dnnl_memory_desc_t layouts[3];

  for (int i = 0; i < 3; i++) {
    dnnl_dims_t steps = {matrices[i].row_step, matrices[i].column_step};
    dnnl_data_type_t type = matrices[i].type == GRAFT_BF16 ? dnnl_bf16 : dnnl_f32;

#if DNNL_VERSION_MAJOR >= 3
    require(dnnl_memory_desc_create_with_strides(&layouts[i], 2, sizes[i], type, steps));
#else
    require(dnnl_memory_desc_init_by_strides(&layouts[i], 2, sizes[i], type, steps));
#endif
  }
#if DNNL_VERSION_MAJOR >= 3
  require(dnnl_matmul_primitive_desc_create(&matmul, engine, layouts[0], layouts[1], NULL,
                                            layouts[2], NULL));
  for (int i = 0; i < 3; i++)
    dnnl_memory_desc_destroy(layouts[i]);
#else
  dnnl_matmul_desc_t operation;
  require(dnnl_matmul_desc_init(&operation, &layouts[0], &layouts[1], NULL, &layouts[2]));
  require(dnnl_primitive_desc_create(&matmul, &operation, NULL, engine, NULL));
#endif
  return matmul;
}

void
graft_onednn_multiply_stored(gint64 m, gint64 n, gint64 k, GraftMatrix a, GraftMatrix b, float *c)
{
  static GOnce once = G_ONCE_INIT;
  dnnl_engine_t engine = g_once(&once, open_engine, NULL);
  const GraftMatrix matrices[] = {a, b, {(char *) c, GRAFT_F32, n, 1}};
  const dnnl_dims_t sizes[] = {{m, k}, {k, n}, {m, n}};
  dnnl_exec_arg_t arguments[] = {
    {DNNL_ARG_SRC, NULL}, {DNNL_ARG_WEIGHTS, NULL}, {DNNL_ARG_DST, NULL}};
  dnnl_primitive_t primitive = NULL;
  dnnl_stream_t stream = NULL;

  omp_set_num_threads(1);

  dnnl_primitive_desc_t matmul = describe_matmul(engine, sizes, matrices);
  for (int i = 0; i < 3; i++)
    require(dnnl_memory_create(
      &arguments[i].memory,
      dnnl_primitive_desc_query_md(matmul, dnnl_query_exec_arg_md, arguments[i].arg), engine,
      matrices[i].data));
  require(dnnl_primitive_create(&primitive, matmul));
  require(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
  require(dnnl_primitive_execute(primitive, stream, 3, arguments));
  require(dnnl_stream_wait(stream));

  dnnl_stream_destroy(stream);
  dnnl_primitive_destroy(primitive);
  for (int i = 0; i < 3; i++)
    dnnl_memory_destroy(arguments[i].memory);
  dnnl_primitive_desc_destroy(matmul);
}

char *
graft_onednn_describe(void)
{
  const dnnl_version_t *version = dnnl_version();

  return g_strdup_printf("oneDNN %d.%d.%d (instruction set %#x)", version->major, version->minor,
                         version->patch, (unsigned) dnnl_get_effective_cpu_isa());
}
