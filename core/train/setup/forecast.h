/* What a run will need, from its plans. Device memory is exact; the rest errs on the high side. */
#pragma once

#include "train/setup/budget.h"
#include "train/task.h"

typedef struct {
  guint64 weights; /* in RAM: mapped from their files, or pinned for a GPU */
  guint64 arena;   /* activations and scratch, for the largest plan */
  guint64 adapter; /* masters, gradients and moments; in RAM, also their copies while saving */
  guint64 other;   /* in RAM: the program, plans, batches and one decoded image */
  guint64 total, free;
} GraftMemoryUse;

typedef struct {
  const char *name, *title; /* for scripts, and translated */
  guint64 bytes;            /* of the device's memory */
} GraftStageUse;

/* Estimates. */
typedef struct {
  double seconds;
  double waiting; /* of those, for copies */
} GraftStepTime;

#define GRAFT_FORECAST_PHASES (GRAFT_PHASE_SAVING + 1)

typedef struct {
  guint64 ram;    /* the most at one time; 0 for a phase that the run lacks */
  guint64 disk;   /* that it adds */
  double seconds; /* an estimate for all its turns together; none for loading and saving */
} GraftPhaseNeeds;

typedef struct {
  GraftMemoryUse ram, vram; /* the second is all zeros without a GPU */
  guint64 reclaimable_ram;  /* mapped weights: without room for them a run is slow, but goes on */
  GraftStageUse stages[GRAFT_MAX_STAGES + 1]; /* those that the run has, and then zeros */
  guint64 driver_bytes;                       /* of the GPU, left to the driver */
  gboolean driver_measured;
  guint64 disk, run_folder, free_disk;
  GraftPhaseNeeds phases[GRAFT_FORECAST_PHASES]; /* by GraftPhase */
  int decoded_ahead;                             /* images, while the caches are filled */
  int blocks, recomputed_blocks;
  int elementwise_blocks; /* others, of which only the elementwise work is repeated */
  double flops_per_step;
  guint64 upload_per_step, disk_read_per_step;
  GraftStepTime times[1 + G_N_ELEMENTS(graft_modelled_gpus)]; /* on this device, then on those */
  gint64 trained_parameters;
  int replicas;         /* memory, work and copies are those of each */
  int samples_per_step; /* of all replicas together */
  double epoch_steps;   /* 0 until the run has started */
  gboolean fits;
  gboolean lacks_scorer; /* the samples would be scored if DINOv2 were on this computer */
  const char *gpu;       /* its name, interned; NULL for the CPU */
} GraftForecast;

/* From the plans that setup->pipeline has. */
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

/* An estimate for the run after @step of its @steps, with empty caches. */
double graft_forecast_seconds(const GraftForecast *forecast, int step, int steps);

/* The memory that the model and its activations are in. */
static inline const GraftMemoryUse *
graft_forecast_working_memory(const GraftForecast *forecast)
{
  return forecast->vram.total > 0 ? &forecast->vram : &forecast->ram;
}

GraftMemoryUse graft_forecast_vram(const GraftDevice *device, const GraftArrangement *arrangement);
