/* Logs a run's metrics and the loss of each image, and follows their trends. */
#pragma once

#include "runs/image-losses.h"
#include "runs/log-file.h"
#include "runs/loss-trend.h"
#include "runs/metrics.h"
#include "train/data/dataloader.h"

typedef struct {
  GraftLogFile metrics, losses;
  GraftImageLosses *image_losses;
  GraftLossTrend trend;
  gboolean has_parts; /* of the validation loss; set before opening */
} GraftLogger;

/* Cuts the files in @folder back to @step, up to which the metrics are @rows. */
gboolean graft_logger_open(GraftLogger *logger, const char *folder, int step, const GArray *rows,
                           GError **error);
gboolean graft_logger_replace_rows(GraftLogger *logger, const char *folder, const GArray *rows,
                                   GError **error);
void graft_logger_clear(GraftLogger *logger);

/* Nothing is written until the logger is flushed. */
void graft_logger_add_loss(GraftLogger *logger, int step, GraftSeenItem seen, float loss);
gboolean graft_logger_flush(GraftLogger *logger, GError **error);
