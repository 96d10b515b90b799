/* How long work tells its caller where it is, and learns that it should stop. */
#pragma once

#include "base/error.h"

typedef enum {
  GRAFT_PHASE_SCANNING,
  GRAFT_PHASE_DOWNLOADING, /* counts bytes */
  GRAFT_PHASE_LOADING,
  GRAFT_PHASE_AUTOTUNING,
  GRAFT_PHASE_CACHING,
  GRAFT_PHASE_GENERATING_CLASS,
  GRAFT_PHASE_TRAINING,
  GRAFT_PHASE_VALIDATING,
  GRAFT_PHASE_SAMPLING,
  GRAFT_PHASE_SCORING,
  GRAFT_PHASE_SAVING,
  GRAFT_PHASE_CAPTIONING,
  GRAFT_PHASE_REVIEWING,
  GRAFT_PHASE_FINDING_SUBJECT,
  GRAFT_PHASE_MASKING,
  GRAFT_PHASE_COMPUTING_LAYERS,
} GraftPhase;

/* Any member may be NULL, and so may a pointer to the whole. */
typedef struct {
  GCancellable *cancellable;
  void (*report)(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail);
  gpointer data;
  void (*notify)(gpointer data, const char *text); /* unlike a report, it is never dropped */
} GraftProgress;

/* Returns FALSE, with G_IO_ERROR_CANCELLED, when the work should stop. @total is 0 if unknown. */
gboolean graft_progress_report(const GraftProgress *progress, GraftPhase phase, gint64 done,
                               gint64 total, const char *detail, GError **error);
void graft_progress_notify(const GraftProgress *progress, const char *text);
GCancellable *graft_progress_cancellable(const GraftProgress *progress);

const char *graft_phase_name(GraftPhase phase);  /* for scripts */
const char *graft_phase_title(GraftPhase phase); /* for people */
