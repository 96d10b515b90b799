/* What a task trains in place of the plain diffusion loss, which is the weighted mean squared error
 * between the denoiser's prediction and the scheduler's target. */
#pragma once

#include "dataset/collection.h"
#include "runtime/batch.h"

/* How the dataloader has come by one sample of a batch. */
typedef struct {
  const GraftItem *item;
  GraftCrop crop;
  GraftRandom noise; /* that its latents got */
  /* For a sample with @count noise levels: the one at @index. */
  GraftNoiseLevel (*level)(gconstpointer data, int index, int count);
  gconstpointer data;
} GraftSampleOrigin;

struct GraftObjective {
  /* Records the denoiser. For GRAFT_WORK_PREDICT it marks its own outputs, and otherwise it returns
   * each sample's loss. An evaluation also has the output "part_losses": its second term. */
  GraftTensor *(*record)(const GraftModel *model, GraftScope scope, GraftWorkKind kind,
                         GraftDenoiserInputs *in);

  /* Gives a new batch the further arrays that this needs. */
  void (*add_arrays)(GraftBatch *batch, const GraftModel *model);

  /* Once a sample has its latents and their noise, makes its inputs and targets, with the noise
   * levels' weights in them. Returns the mean of those levels. */
  GraftNoiseLevel (*add_noise)(GraftBatch *batch, const GraftModel *model, int sample,
                               const GraftSampleOrigin *origin);

  void (*trace)(const GraftBatch *batch, const GraftModel *model, GraftTensorWriter *file);
};
