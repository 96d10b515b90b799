/* How fast GPUs are, from their makers' data sheets. The self-test measures the GPU at hand. */
#include "cuda/system.h"

#define SUSTAINED 0.8 /* of the peak */

/* Attention's backward pass repeats the scores, which is not counted. */
#define COUNTED_OF_GRAD 0.8

/* For each multiprocessor, at a typical clock. */
static const struct {
  int generation;
  double half_flops, single_flops, bytes;
  double link;                            /* of the whole GPU, as it is found in practice */
  double int8, attention, int8_attention; /* their rates over that of a matmul in 16 bits */
} generations[] = {
  {75, 0.85e12, 0.21e12, 10e9, 12e9, 3, 0.7, 0.7},
  {80, 2.9e12, 0.18e12, 16e9, 25e9, 1.7, 0.7, 0.8},
  {86, 0.91e12, 0.45e12, 12.5e9, 25e9, 3.3, 0.92, 1.38},
  {89, 1.29e12, 0.64e12, 7.9e9, 25e9, 3.3, 0.92, 1.38},
  {90, 5.6e12, 0.5e12, 25e9, 50e9, 0.95, 0.45, 0.45},
  {120, 1.23e12, 0.61e12, 10.5e9, 50e9, 2.8, 0.9, 1.35},
};

const GraftGpuInfo graft_modelled_gpus[] = {
  {.name = "RTX 3060", .generation = 86, .multiprocessors = 28},
  {.name = "RTX 4090", .generation = 89, .multiprocessors = 128},
};

GraftSpeeds
graft_gpu_speeds(const GraftGpuInfo *gpu, GraftDataType precision)
{
  gsize kind = G_N_ELEMENTS(generations) - 1;
  double share = SUSTAINED * MAX(gpu->multiprocessors, 1);

  while (kind > 0 && generations[kind].generation > gpu->generation)
    kind--;

  gboolean is_fp32 = precision == GRAFT_F32;
  double half = share * generations[kind].half_flops,
         flops = is_fp32 ? share * generations[kind].single_flops : half;
  double attention = flops * (is_fp32 ? 1 : generations[kind].attention),
         int8_attention = half * generations[kind].int8_attention;

  return (GraftSpeeds){flops, share * generations[kind].bytes, generations[kind].link,
                       .rates = {
                         [GRAFT_RATE_MATMUL] = flops,
                         [GRAFT_RATE_INT8_MATMUL] = half * generations[kind].int8,
                         [GRAFT_RATE_CONV] = flops,
                         [GRAFT_RATE_ATTENTION] = attention,
                         [GRAFT_RATE_ATTENTION_GRAD] = COUNTED_OF_GRAD * attention,
                         [GRAFT_RATE_INT8_ATTENTION] = int8_attention,
                         [GRAFT_RATE_INT8_ATTENTION_GRAD] = COUNTED_OF_GRAD * int8_attention,
                       }};
}
