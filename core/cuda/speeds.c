/* How fast GPUs are, from their makers' data sheets. Nothing here has been measured. */
#include "cuda/system.h"

#define SUSTAINED 0.8 /* of the peak */

/* For each multiprocessor, at a typical clock. */
static const struct {
  int generation;
  double half_flops, single_flops, bytes;
  double link;      /* of the whole GPU, as it is found in practice */
  double int8_gain; /* over 16 bits, if our kernel reaches 60% of the peak, and 40% on an H100 */
} generations[] = {
  {75, 0.85e12, 0.21e12, 10e9, 12e9, 3},   {80, 2.9e12, 0.18e12, 16e9, 25e9, 1.5},
  {86, 0.91e12, 0.45e12, 12.5e9, 25e9, 3}, {89, 1.29e12, 0.64e12, 7.9e9, 25e9, 3},
  {90, 5.6e12, 0.5e12, 25e9, 50e9, 1},     {120, 1.23e12, 0.61e12, 10.5e9, 50e9, 3},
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

  double half_flops = generations[kind].half_flops;
  double flops = precision == GRAFT_F32 ? generations[kind].single_flops : half_flops;
  return (GraftSpeeds){share * flops, share * generations[kind].bytes, generations[kind].link,
                       generations[kind].int8_gain * half_flops / flops};
}
