/* What a run writes down as it goes: its metrics, each sample's loss, and what follows from those.
 */
#pragma once

#include "runs/image-losses.h"
#include "runs/log-file.h"
#include "runs/loss-trend.h"
#include "runs/metrics.h"
#include "train/data/dataloader.h"

typedef struct {
  GraftJournal metrics, losses;
  GraftRanking *ranking;
  GraftTrend trend;
  gboolean has_parts; /* of the validation loss; set before opening */
} GraftRecords;

/* Cuts the files in @folder back to @step, up to which the metrics are @rows. */
gboolean graft_records_open(GraftRecords *records, const char *folder, int step, const GArray *rows,
                            GError **error);
gboolean graft_records_replace_rows(GraftRecords *records, const char *folder, const GArray *rows,
                                    GError **error);
void graft_records_move(GraftRecords *records, const char *folder);
void graft_records_clear(GraftRecords *records);

/* These only write when the records are flushed. */
void graft_records_add_row(GraftRecords *records, const GraftMetric *row);
void graft_records_add_loss(GraftRecords *records, int step, GraftSighting sighting, float loss);
gboolean graft_records_flush(GraftRecords *records, GError **error);
