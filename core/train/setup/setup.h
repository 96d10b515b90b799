/* Everything that is settled before the first step: the dataset, the model, the options that were
 * left on auto, every plan, and the forecast. prepare.h makes one. */
#pragma once

#include "runtime/sampler.h"
#include "train/data/training-data.h"
#include "train/setup/extras.h"
#include "train/setup/forecast.h"
#include "train/task.h"

struct GraftSetup {
  GraftOptions *given;
  GraftOptions *options;  /* the same with nothing left on auto */
  GraftTrainingData data; /* zeros when planning without a dataset */
  GraftModel *model;
  const GraftTask *task;
  GraftDigest fingerprint; /* of the model, once it is wholly loaded */
  GraftDevice *device;
  GraftLora *lora;
  GraftSampleSpec *sample_spec; /* NULL unless the run generates samples from prompts */
  GraftExtras extras;
  GraftPipeline *pipeline;
  GraftPipeline *view;      /* of it, if samples come from other networks or LoRAs than the loss */
  GraftPipeline *untrained; /* another, if regularisation images are generated */
  GraftForecast forecast;
  gboolean has_tokenizer; /* without it, plans are for the longest text */
  gboolean is_one_shape;  /* only the largest shape of each kind of work is planned */
};

static inline GraftPipeline *
graft_setup_sampling_pipeline(const GraftSetup *setup)
{
  return setup->view != NULL ? setup->view : setup->pipeline;
}

static inline GraftSampler
graft_setup_sampler(const GraftSetup *setup)
{
  return (GraftSampler){graft_setup_sampling_pipeline(setup), setup->options,
                        .spec = setup->sample_spec};
}

/* NULL if its task has none. */
static inline char *
graft_setup_statistics(const GraftSetup *setup)
{
  return setup->task->write_statistics != NULL ? setup->task->write_statistics(setup) : NULL;
}
