#include "cpu/kernels/kernels.h"

/* clang-format off */
#define KERNELS(X)                                                                                 \
  X(MATMUL, matmul)                                                                                \
  X(CONV, conv) X(CONV_INPUT_GRAD, conv) X(CONV_WEIGHT_GRAD, conv)                                 \
  X(ATTENTION, attention) X(ATTENTION_GRAD, attention_grad)                                        \
  X(GROUP_NORM, group_norm) X(GROUP_NORM_GRAD, group_norm_grad)                                    \
  X(LAYER_NORM, layer_norm) X(LAYER_NORM_GRAD, layer_norm_grad)                                    \
  X(ACTIVATE, activate) X(ACTIVATE_GRAD, activate)                                                 \
  X(GATE, gate) X(GATE_GRAD, gate)                                                                 \
  X(ADD, add) X(MODULATE, modulate) X(SUM_PER_SAMPLE, sum_per_sample)                              \
  X(CONCAT, concat) X(SLICE, slice) X(SLICE_GRAD, slice_grad) X(ZEROS, zeros)                      \
  X(PATCH, patch) X(UNPATCH, patch) X(ANGLES, angles) X(ROTATE, rotate)                            \
  X(UPSAMPLE, upsample) X(UPSAMPLE_GRAD, upsample_grad)                                            \
  X(EMBED, embed) X(SINUSOID, sinusoid)                                                            \
  X(LOSS, loss) X(LOSS_GRAD, loss_grad)                                                            \
  X(ACCUMULATE, accumulate) X(NORM, norm)                                                          \
  X(DROPOUT, dropout) X(TRANSPOSE, transpose) X(INVERSE_LENGTHS, inverse_lengths)                  \
  X(ADAMW, adamw) X(ADAMW_8BIT, adamw_8bit) X(ADAFACTOR, adafactor) X(PRODIGY, prodigy)            \
  X(AVERAGE, average)
/* clang-format on */

#define DECLARE(op, name) extern const GraftCpuKernel ISA(name);
#define ENTER(op, name) [GRAFT_OP_##op] = &ISA(name),

KERNELS(DECLARE)

const GraftCpuKernel *const ISA(kernels)[GRAFT_N_OPS] = {KERNELS(ENTER)};
