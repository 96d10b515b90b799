/* How videos become clips: at which rate, in which lengths, and from where. */
#pragma once

#include "base/random.h"
#include "io/video/video.h"

#define GRAFT_MAX_FRAME_BUCKETS 32

/* Wan's GraftVideoSpec, for looking at videos without a model. */
#define GRAFT_DEFAULT_VIDEO_SPEC ((GraftVideoSpec){.step = 4, .frames = 33, .rate = 16})

typedef struct {
  int count;
  int frames[GRAFT_MAX_FRAME_BUCKETS]; /* rising */
} GraftFrameBuckets;

/* @most, and those of @listed (such as "17, 33") below it. With NULL for that, they are a ladder
 * whose rungs are at most half as long again as the one before. All are @step·n + 1. */
gboolean graft_frame_buckets_make(const char *listed, int most, int step,
                                  GraftFrameBuckets *buckets, GError **error);

/* The longest that @length frames fill; or 0, for a still. */
int graft_frame_buckets_fit(const GraftFrameBuckets *buckets, int length);

/* A run of a video's frames. A @count of 0 means all of them. */
typedef struct {
  int first, count;
} GraftTrim;

double graft_trim_duration(const GraftVideo *video, GraftTrim trim); /* in seconds */

/* The frames within @trim, counted at @rate a second. A rate of 0 takes every frame as it comes.
 * A short trim may lie between two of them, and then has a count of 0. */
GraftTrim graft_video_clip_span(const GraftVideo *video, GraftTrim trim, float rate);

/* One of @spare + 1 first frames. Of @count variants, each starts in its own part of them. */
int graft_video_clip_start(int spare, int variant, int count, GraftRandom rng);

/* Writes [frames, height, width, 3] in −1…1. */
gboolean graft_video_clip_load(const GraftVideo *video, GraftCrop crop, float *pixels,
                               GError **error);
