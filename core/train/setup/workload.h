/* What the parts of the forecast go by: a run's images and plans, summed up. */
#pragma once

#include "train/scoring.h"
#include "train/setup/resolve.h"
#include "train/setup/setup.h"

/* An image's entry in the manifest, the loss table and the collection, with a usual caption. */
#define GRAFT_IMAGE_BYTES 2048

/* All that the forecast knows of the images. */
typedef struct {
  guint64 images, captions;
  guint64 crops;             /* that the VAE encodes, those of references too */
  guint64 latents;           /* floats in those, and in one more of each image for validation */
  guint64 generated;         /* regularisation images */
  guint64 validation;        /* in one validation */
  guint64 largest;           /* in pixels, as stored */
  guint64 joined;            /* the most images in one sample, with its references */
  guint64 loaders;           /* 2 if every batch is joined by one of regularisation images */
  GraftSize bucket;          /* the largest */
  guint64 vae_runs, encoded; /* runs, and floats, for one image at that bucket without references */
} GraftDataCounts;

typedef struct {
  GraftDataCounts counts;
  guint64 frozen[GRAFT_N_WORK_KINDS], arena[GRAFT_N_WORK_KINDS]; /* for each kind of work */
  guint64 bookkeeping;
  GraftScoring scoring;
  const GraftPlan *largest[GRAFT_N_WORK_KINDS]; /* of each kind; NULL if the run has none */
} GraftWorkload;

GraftWorkload graft_workload_measure(const GraftSetup *setup);

/* What a checkpoint holds of the adapter and the optimizer, and RAM does while one is written. */
static inline guint64
graft_state_bytes(const GraftSetup *setup)
{
  return graft_optimizer_layout_saved(setup->lora->optimizer) * sizeof(float);
}

/* What replicas add up in each step, by way of RAM unless NCCL does it. */
static inline guint64
graft_summed_bytes(const GraftSetup *setup)
{
  return setup->options->replicas > 1 ? setup->lora->elements * sizeof(float) : 0;
}

/* Of something that happens @every so many steps, and at both ends. */
static inline guint64
graft_count_occasions(const GraftOptions *options, int every)
{
  return every > 0 ? graft_divide_up(options->steps, every) + 1 : 0;
}

static inline guint64
graft_count_samples(const GraftOptions *options)
{
  return graft_options_can_sample(options)
           ? graft_count_occasions(options, options->sample_every) *
               (g_strv_length(options->sample_prompts) + MAX(options->rollouts, 0))
           : 0;
}

void graft_forecast_add_disk(GraftForecast *forecast, const GraftSetup *setup,
                             const GraftDataCounts *counts);
void graft_forecast_add_times(GraftForecast *forecast, const GraftSetup *setup,
                              const GraftArrangement *arrangement, const GraftWorkload *workload);
