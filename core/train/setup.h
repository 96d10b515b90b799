/* Everything that is settled before the first step: the pictures, the model, the options that were
 * left on auto, every plan, and the forecast. Making one allocates no device memory and writes
 * nothing but downloads, so `plan` and `train` share it. */
#pragma once

#include "dataset/dataset.h"
#include "train/budget.h"
#include "train/canvas.h"
#include "train/extras.h"
#include "train/pipeline.h"

typedef struct {
  guint64 weights; /* in RAM: mapped from their files, or pinned for a card */
  guint64 arena;   /* activations and scratch, for the largest plan */
  guint64 adapter; /* masters, gradients and moments; in RAM, also their copies while saving */
  guint64 other;   /* in RAM: the program, plans, batches and one decoded picture */
  guint64 total, free;
} GraftMemoryUse;

/* Estimates. */
typedef struct {
  double seconds;
  double waiting; /* of those, for copies */
} GraftStepTime;

typedef struct {
  GraftMemoryUse ram, vram; /* the second is all zeros without a card */
  guint64 reclaimable_ram;  /* mapped weights: without room for them a run is slow, but goes on */
  guint64
    stage_bytes[GRAFT_N_STAGES]; /* of the device's memory; 0 for a stage that the run lacks */
  guint64 disk, run_folder, free_disk;
  int blocks, recomputed_blocks;
  double flops_per_step;
  guint64 upload_per_step, disk_read_per_step;
  GraftStepTime times[1 + G_N_ELEMENTS(graft_modelled_cards)]; /* on this device, then on those */
  gint64 trained_parameters;
  gboolean fits;
  const char *card; /* its name, interned; NULL for the processor */
} GraftForecast;

typedef struct {
  GraftOptions *given;
  GraftOptions *options; /* the same with nothing left on auto */
  GraftDataset *dataset; /* NULL when planning without pictures */
  GraftModel *model;
  GraftDigest fingerprint; /* of the model, once it is wholly loaded */
  GraftDevice *device;
  GraftLora *lora;
  GraftCanvas *canvas; /* NULL if the run draws nothing */
  GraftExtras extras;
  GraftPipeline *pipeline;
  GraftPipeline *view; /* of it, if pictures are drawn otherwise than the loss is found */
  GraftForecast forecast;
  gboolean knows_captions; /* the tokenizer is loaded; else plans are for the longest text */
} GraftSetup;

GraftSetup *graft_setup_new(const GraftOptions *options, GraftLoadDepth depth,
                            const GraftProgress *progress, GError **error);
/* Plans @options for the same device and pictures, which are arranged otherwise meanwhile. Only the
 * result's forecast is of use. NULL if the options make no sense. */
GraftSetup *graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options);
void graft_setup_free(GraftSetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSetup, graft_setup_free)

static inline GraftPipeline *
graft_setup_drawing_pipeline(const GraftSetup *setup)
{
  return setup->view != NULL ? setup->view : setup->pipeline;
}

/* remedy.c: says what is short, and what would help, if the forecast does not fit. */
gboolean graft_setup_check_fit(const GraftSetup *setup, GError **error);
char *graft_setup_propose(const GraftSetup *setup); /* what would be much faster, or NULL */

/* warnings.c: what a person should know before training starts: skipped pictures, cut captions. */
GStrv graft_setup_warnings(const GraftSetup *setup);

/* The steps of a setup that other commands need too. */
GraftModel *graft_options_open_model(const GraftOptions *options, GraftLoadDepth depth,
                                     const GraftProgress *progress, GError **error);
gboolean graft_options_resolve(GraftOptions *options, const GraftModel *model,
                               const GraftDevice *device, GError **error);
gboolean graft_options_arrange(const GraftOptions *options, GraftDataset *dataset, int multiple,
                               GError **error);
gboolean graft_options_can_sample(const GraftOptions *options);

/* work-list.c: the GraftWork that training and validation will meet, some of it several times. */
GArray *graft_setup_list_work(const GraftSetup *setup);

/* forecast.c: from the plans that setup->pipeline has. */
GraftForecast graft_forecast_make(const GraftSetup *setup, const GraftArrangement *arrangement);

/* What the host needs whatever is planned for training, and what that leaves. */
guint64 graft_forecast_fixed_ram(const GraftSetup *setup);
GraftBudget graft_forecast_budget(const GraftDevice *device, guint64 fixed_ram);

static inline gboolean
graft_forecast_memory_fits(const GraftForecast *forecast)
{
  return forecast->vram.total <= forecast->vram.free &&
         forecast->ram.total - forecast->reclaimable_ram <= forecast->ram.free;
}

/* The memory that the model and its activations are in. */
static inline const GraftMemoryUse *
graft_forecast_working_memory(const GraftForecast *forecast)
{
  return forecast->vram.total > 0 ? &forecast->vram : &forecast->ram;
}

GraftMemoryUse graft_forecast_vram(const GraftDevice *device, const GraftArrangement *arrangement);
