/* Inspecting, converting, merging and resizing LoRA files. Each call keeps no state, so any thread
 * may make it. It reports to @progress on that thread, and stops soon after that is cancelled. */
#pragma once

#include "base/progress.h"
#include "io/json.h"
#include "options/options.h"

#include <math.h>

/* Both are optional. */
typedef struct {
  const char *model;  /* the base model, which a DoRA needs */
  const char *family; /* the name of a family, where a file fits several */
} GraftLoraHints;

typedef struct {
  char *name; /* "transformer_blocks.3", "text_encoder", or "other" for the layers outside blocks */
  int layers;
  double norm; /* Frobenius, of the weight change; NaN for a DoRA without its model */
  double lost; /* the same of what resizing has left out */
} GraftLoraBlock;

typedef struct {
  const char *family; /* NULL if it is unknown, or could be one of several */
  GStrv families;     /* all that it could be */
  const char *type;   /* "lora", "dora" or "lokr" */
  const char *layout; /* "kohya", "diffusers" or "native" */
  const char *precision;
  guint64 bytes; /* about, of its tensors */
  int layers, other_tensors;
  gint64 least_rank, rank; /* the lowest and the highest; 0 for a LoKr with whole factors */
  double norm, lost;       /* as in a block */
  GArray *blocks;          /* GraftLoraBlock, in the order of their names */
  json_t *metadata;
} GraftLoraReport;

/* What resizing has left out, as a share of the change before. */
static inline double
graft_lora_relative_error(double norm, double lost)
{
  return lost > 0 ? lost / hypot(norm, lost) : 0;
}

void graft_lora_report_free(GraftLoraReport *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftLoraReport, graft_lora_report_free)

/* For people, of a name in a report. */
char *graft_lora_family_title(const char *name);

GraftLoraReport *graft_lora_inspect(const char *path, GraftLoraHints hints,
                                    const GraftProgress *progress, GError **error);

/* The result is the sum of the inputs' weight changes. All zeros but for the paths convert a file
 * as it is. */
typedef struct {
  const char *const *inputs; /* at least one; ends with NULL */
  const double *strengths;   /* one for each input, or NULL for 1 */
  const char *blocks;        /* their strengths, as in "single_*=0,transformer_blocks.0-5=0.5" */
  int rank;                  /* the most that a layer keeps, or 0 for the exact sum */
  GraftLayout layout;        /* auto is the first input's */
  GraftPrecision precision;  /* and so is this */
  GraftLoraHints hints;
  const char *output; /* or NULL, to see what would be written */
  gboolean overwrite; /* a file that is not an input */
} GraftLoraEdit;

/* Writes the output, and describes it. After an error, nothing has been written. */
GraftLoraReport *graft_lora_edit(const GraftLoraEdit *edit, const GraftProgress *progress,
                                 GError **error);
