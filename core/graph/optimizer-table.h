/* The table of optimizers. Each entry is a value of --optimizer and an operation of the back ends,
 * and the self-test tries each. graph/rules.h has their arithmetic. */
#pragma once

#include <glib.h>

/* X(constant, kernel, value of the option, the rest of its GraftOptimizerInfo) */
/* clang-format off */
#define GRAFT_OPTIMIZERS(X)                                                                        \
  X(ADAMW, adamw, "adamw", "AdamW", .slots = {"moment1", "moment2"})                               \
  X(ADAMW_8BIT, adamw_8bit, "adamw-8bit", N_("8-bit AdamW"), .tensor_words = adamw_8bit_words,     \
    .needs_levels = TRUE)                                                                          \
  X(ADAFACTOR, adafactor, "adafactor", "Adafactor", .tensor_words = adafactor_words,               \
    .decay_rate = -0.8)                                                                            \
  X(PRODIGY, prodigy, "prodigy", "Prodigy", .slots = {"moment1", "moment2", "sum", "start"},       \
    .extra_bytes = sizeof(GraftProdigy), .finds_rate = TRUE)
/* clang-format on */

#define GRAFT_OPTIMIZER_CONSTANT(id, ...) GRAFT_OPTIMIZER_##id,
typedef enum { GRAFT_OPTIMIZERS(GRAFT_OPTIMIZER_CONSTANT) GRAFT_N_OPTIMIZERS } GraftOptimizerKind;

typedef struct {
  const char *title; /* not yet translated */

  /* Its state is either slots that are laid out as the masters are, with these names in a
   * checkpoint, and then some extra bytes; or a run of four-byte words for each tensor. */
  const char *slots[5];
  gsize extra_bytes;
  gint64 (*tensor_words)(gint64 matrices, gint64 rows, gint64 columns);

  gboolean needs_levels; /* its moments are 8-bit codes */
  gboolean finds_rate;   /* it estimates one step size, which the learning rate multiplies */
  double decay_rate;     /* if not 0, beta 2 is 1 − updates^this, and it takes no betas */
} GraftOptimizerInfo;

/* By GraftOptimizerKind. The names end with NULL. */
extern const GraftOptimizerInfo graft_optimizers[];
extern const char *const graft_optimizer_names[];
