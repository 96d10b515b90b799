/* Captions from a vision-language model or a tagger. A captioner belongs to the thread that uses
 * it, and every call but those on the tables may take seconds. It writes no files. */
#pragma once

#include "dataset/dataset.h"
#include "options/options.h"
#include "vision/caption-settings.h"
#include "vision/offer.h"

typedef struct {
  const char *name;                /* as --goal takes it */
  const char *title, *description; /* untranslated */
} GraftCaptionGoalInfo;

extern const GraftCaptionGoalInfo graft_caption_goals[GRAFT_N_CAPTION_GOALS];

typedef struct {
  const char *name; /* as --captioner takes it */
  const GraftOffer *offer;
  const char *description; /* untranslated */
  gboolean is_tagger;      /* it takes a threshold, and no instruction */
} GraftCaptionerInfo;

/* It ends with {0}. */
extern const GraftCaptionerInfo graft_captioners[];

/* The one that suits the device options in @options. It looks at the GPU, but takes no hold. */
const GraftCaptionerInfo *graft_captioner_default(const GraftOptions *options);

typedef struct GraftCaptioner GraftCaptioner;

/* Downloads the model if it is not on disk, and loads it on the device that @options choose. It
 * keeps none of its arguments but the profile. Its thread must block the signals that the
 * program handles, as that of job/job.h does. */
GraftCaptioner *graft_captioner_open(const GraftCaptionSettings *settings,
                                     const GraftOptions *options, const GraftProgress *progress,
                                     GError **error);
void graft_captioner_free(GraftCaptioner *captioner);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCaptioner, graft_captioner_free)

/* Its offer's title, or else the folder or hub id that it came from. */
const char *graft_captioner_title(const GraftCaptioner *captioner);

/* One line of text for an image or a video, within its crop and trim. @file need not have been
 * inspected if it has neither. GRAFT_ERROR_INPUT means that this file cannot be captioned, and the
 * next may well be. Its message gives a reason, and leaves naming the file to the caller. After any
 * other error but cancellation, the captioner is of no further use. */
char *graft_captioner_caption(GraftCaptioner *captioner, const GraftImageFile *file,
                              GCancellable *cancellable, GError **error);
