/* What a model is trained for. Most generate from prompts (generation.c), and some drive a robot
 * (robot/task.c). The rest of training calls these hooks, and never asks which task it has. */
#pragma once

#include "runtime/objective.h"

#define GRAFT_STATISTICS_KEY "graft.statistics" /* in a LoRA: what write_statistics() gave */

typedef struct GraftSetup GraftSetup;
typedef struct GraftValidator GraftValidator;

typedef struct {
  const char *name;                  /* as a family gives it */
  const GraftObjective *objective;   /* NULL for the plain diffusion loss */
  const char *const *unused_options; /* the keys of those that mean nothing to it */
  gboolean caches_latents;           /* they recur, so a cache pays */

  /* Settles what its samples are made from, before the other options are resolved. */
  void (*resolve)(GraftOptions *options);
  /* What is trained on, for all that is known without the dataset. */
  GraftSize (*usual_size)(const GraftSetup *setup);

  /* For a run that generates samples. The prompts are encoded before training starts. Sampling
   * makes each sample, or with @only_missing those that have no file for @step yet. */
  gboolean (*plan_samples)(GraftSetup *setup, GError **error);
  gboolean (*encode_prompts)(GraftValidator *validator, GError **error);
  gboolean (*sample)(GraftValidator *validator, int step, gboolean only_missing, GError **error);
  int (*count_passes)(const GraftSetup *setup, GraftSize size); /* of the denoiser, for a sample */

  /* The rest is optional. */
  gboolean (*check_prompting)(const GraftModel *model, GError **error); /* for `graft-cli sample` */
  guint64 (*count_ram)(const GraftSetup *setup);
  void (*warn)(const GraftSetup *setup, GPtrArray *warnings);

  /* The statistics that the dataset is normalised by, as text. A resumed run restores its own. */
  char *(*write_statistics)(const GraftSetup *setup);
  void (*restore_statistics)(const GraftSetup *setup, const char *saved, GPtrArray *notices);

  /* Adds to every LoRA's metadata, and writes a folder beside the finished LoRA. */
  void (*describe_lora)(const GraftSetup *setup, GraftTensorWriter *file);
  const char *export_folder; /* its name in the run folder */
  gboolean (*export)(const GraftSetup *setup, int step, GError **error);
} GraftTask;

extern const GraftTask graft_generation_task, graft_robot_task;

const GraftTask *graft_task_of(const GraftModel *model);
