/* Everything that is settled before the first step: the pictures, the model, the options that were
 * left on auto, every plan, and the forecast. Making one allocates no device memory and writes
 * nothing but downloads, so `plan` and `train` share it. */
#pragma once

#include "dataset/dataset.h"
#include "train/canvas.h"
#include "train/extras.h"
#include "train/pipeline.h"

typedef struct {
  guint64 weights; /* in RAM, mapped from their files */
  guint64 arena;   /* activations and scratch, for the largest plan */
  guint64 adapter; /* masters, gradients and moments; in RAM, also their copies while saving */
  guint64 other;   /* in RAM: the program, plans, batches and one decoded picture */
  guint64 total, free;
} GraftMemoryUse;

typedef struct {
  GraftMemoryUse ram, vram; /* the second is all zeros without a card */
  guint64 disk, free_disk;
  double flops_per_step;
  guint64 upload_per_step;
  gint64 trained_parameters;
  gboolean fits;
  const char *card; /* its name, interned; NULL for the processor */
} GraftForecast;

typedef struct {
  GraftOptions *options; /* with nothing left on auto */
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
void graft_setup_free(GraftSetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSetup, graft_setup_free)

static inline GraftPipeline *
graft_setup_drawing_pipeline(const GraftSetup *setup)
{
  return setup->view != NULL ? setup->view : setup->pipeline;
}

/* Says what is short, and what would help, if the forecast does not fit. */
gboolean graft_setup_check_fit(const GraftSetup *setup, GError **error);

/* What a person should know before training starts: skipped pictures, cut captions. */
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
GraftForecast graft_forecast_make(const GraftSetup *setup);

/* The memory that the model and its activations are in. */
static inline const GraftMemoryUse *
graft_forecast_working_memory(const GraftForecast *forecast)
{
  return forecast->vram.total > 0 ? &forecast->vram : &forecast->ram;
}

/* What @pipeline will allocate on its card. */
GraftMemoryUse graft_forecast_vram(const GraftPipeline *pipeline);
