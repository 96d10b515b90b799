#include "cpu/onednn.h"

#include <dnnl.h>
#include <omp.h>

void
graft_onednn_multiply(gint64 m, gint64 n, gint64 k, float scale, const float *a, gint64 a_stride,
                      gboolean transpose_a, const float *b, gint64 b_stride, gboolean transpose_b,
                      float *c, gint64 c_stride, gboolean accumulate)
{
  /* The team has already shared out the work. This setting belongs to the calling thread. */
  omp_set_num_threads(1);

  dnnl_status_t status =
    dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k, scale, a, a_stride, b,
               b_stride, accumulate ? 1 : 0, c, c_stride);
  /* The sizes are verified, so only a heap with no megabyte left gets here, as in g_malloc(). */
  if (status != dnnl_success)
    g_error("oneDNN failed with status %d", status);
}

char *
graft_onednn_describe(void)
{
  const dnnl_version_t *version = dnnl_version();

  return g_strdup_printf("oneDNN %d.%d.%d (instruction set %#x)", version->major, version->minor,
                         version->patch, (unsigned) dnnl_get_effective_cpu_isa());
}
