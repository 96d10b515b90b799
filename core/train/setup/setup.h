/* Everything that is settled before the first step: the images, the model, the options that were
 * left on auto, every plan, and the forecast. Making one allocates no device memory and writes
 * nothing but downloads, so `plan` and `train` share it. */
#pragma once

#include "runtime/pipeline.h"
#include "runtime/sample-spec.h"
#include "train/data/training-data.h"
#include "train/setup/budget.h"
#include "train/setup/extras.h"
#include "train/setup/forecast.h"

struct GraftSetup {
  GraftOptions *given;
  GraftOptions *options;    /* the same with nothing left on auto */
  GraftTrainingData images; /* zeros when planning without images */
  GraftModel *model;
  GraftDigest fingerprint; /* of the model, once it is wholly loaded */
  GraftDevice *device;
  GraftLora *lora;
  GraftSampleSpec *sample_spec; /* NULL if the run draws nothing */
  GraftExtras extras;
  GraftPipeline *pipeline;
  GraftPipeline *view;      /* of it, if images are drawn otherwise than the loss is found */
  GraftPipeline *untrained; /* another, if class images are drawn */
  GraftForecast forecast;
  gboolean knows_captions; /* the tokenizer is loaded; else plans are for the longest text */
};

GraftSetup *graft_setup_new(const GraftOptions *options, GraftLoadDepth depth,
                            const GraftProgress *progress, GError **error);
/* Plans @options for the same device and images, which are arranged otherwise meanwhile. Only the
 * result's forecast is of use. NULL if the options make no sense. */
GraftSetup *graft_setup_new_like(const GraftSetup *setup, const GraftOptions *options);
void graft_setup_free(GraftSetup *setup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftSetup, graft_setup_free)

static inline GraftPipeline *
graft_setup_sampling_pipeline(const GraftSetup *setup)
{
  return setup->view != NULL ? setup->view : setup->pipeline;
}

/* What is trained on, for all that is known without the images. */
static inline GraftSize
graft_setup_usual_size(const GraftSetup *setup)
{
  const GraftVideoSpec *video = &setup->model->video;

  return graft_model_acts(setup->model)
           ? (GraftSize){video->canvas_width, video->canvas_height, setup->options->frames}
           : graft_options_square(setup->options);
}

/* remedy.c: says what is short, and what would help, if the forecast does not fit. */
gboolean graft_setup_check_fit(const GraftSetup *setup, GError **error);
char *graft_setup_propose(const GraftSetup *setup); /* what would be much faster, or NULL */

/* warnings.c: what a person should know before training starts: skipped images, cut captions. */
GStrv graft_setup_warnings(const GraftSetup *setup);

/* The steps of a setup that other commands need too. */
GraftModel *graft_options_open_model(const GraftOptions *options, GraftLoadDepth depth,
                                     const GraftProgress *progress, GError **error);
gboolean graft_options_resolve(GraftOptions *options, const GraftModel *model, GraftDevice *device,
                               GError **error);

gboolean graft_options_can_sample(const GraftOptions *options);

/* What --rollouts comes to, for a model that @acts or does not. */
static inline int
graft_options_count_rollouts(const GraftOptions *options, gboolean acts)
{
  return !acts ? 0 : options->rollouts != GRAFT_AUTO ? options->rollouts : 1;
}

/* work-list.c: the GraftWork that training and validation will meet, some of it several times. */
GArray *graft_setup_list_work(const GraftSetup *setup);
