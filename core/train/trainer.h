/* The things that a job can do. Each returns its last event, or NULL if it fails. */
#pragma once

#include "train/distributed/process-group.h"
#include "train/event.h"

/* With several replicas, each has a thread. */
GraftEvent *graft_train(const GraftOptions *options, const GraftChannel *channel, GError **error);

/* The same, as one of the processes that a launcher has started. */
GraftEvent *graft_train_launched(const GraftOptions *options, const GraftChannel *channel,
                                 GError **error);

/* What both come down to. @options have the process's rank. */
GraftEvent *graft_train_rank(const GraftOptions *options, GraftProcessGroup *group,
                             const GraftChannel *channel, GError **error);

/* Only downloads what the model lacks, and checks it. */
GraftEvent *graft_fetch(const GraftOptions *options, const GraftChannel *channel, GError **error);

/* Writes captions for options->files, and for the images in options->images. Its last event has the
 * captioner as its text, if one was needed. */
GraftEvent *graft_caption(const GraftOptions *options, const GraftChannel *channel, GError **error);

/* Writes a mask into options->output for each image in options->images. */
GraftEvent *graft_mask_images(const GraftOptions *options, const GraftChannel *channel,
                              GError **error);

/* Flags the near-duplicates, blurred images and outliers of the dataset. */
GraftEvent *graft_review_dataset(const GraftOptions *options, const GraftChannel *channel,
                                 GError **error);

/* Scores options->files, which are images or folders of them, against the dataset. Its scores have
 * one step. */
GraftEvent *graft_score_images(const GraftOptions *options, const GraftChannel *channel,
                               GError **error);

/* Scores the samples of the run that has these @options, and recommends a checkpoint. */
GraftEvent *graft_score_run(const GraftOptions *options, const GraftChannel *channel,
                            GError **error);

/* Generates a sample from options->prompt, and saves it to options->output if that is set. */
GraftEvent *graft_sample(const GraftOptions *options, const GraftChannel *channel, GError **error);
