/* metrics.csv: a row for each step, and one for step 0 if it has a validation loss. */
#pragma once

#include "base/error.h"

/* What was not measured is NaN, and an empty cell. */
#define GRAFT_RUN_METRICS "metrics.csv"

typedef struct {
  int step;
  float loss, learning_rate, validation_loss, seconds, gradient_norm;
  float video_validation_loss, action_validation_loss; /* its two parts, for a robot */
} GraftMetric;

GraftMetric graft_metric_blank(int step);

/* The rows up to @last_step. A missing file has none, and a line that a crash cut off is dropped.
 */
GArray *graft_metrics_read(const char *folder, int last_step);
/* Only a file that @has_parts has the last two columns. */
gboolean graft_metrics_write(const char *folder, const GArray *rows, gboolean has_parts,
                             GError **error);
gboolean graft_metrics_have_parts(const char *folder);

/* Appends @row's line to @text. */
void graft_metrics_format(GString *text, const GraftMetric *row, gboolean has_parts);
