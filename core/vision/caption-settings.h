/* What people ask of a captioner. */
#pragma once

#include "base/error.h"

/* What a LoRA is to learn, which is what its captions should leave out. */
typedef enum {
  GRAFT_CAPTION_GENERAL,
  GRAFT_CAPTION_CHARACTER,
  GRAFT_CAPTION_STYLE,
  GRAFT_CAPTION_PRODUCT,
  GRAFT_CAPTION_SUBJECT, /* an object or an animal, where nobody has said which */
  GRAFT_N_CAPTION_GOALS,
} GraftCaptionGoal;

#define GRAFT_DEFAULT_TAG_THRESHOLD 0.35

/* Each pointer may be NULL. */
typedef struct {
  const char *model; /* a name in the table, a folder or a hub id; NULL for the default */
  GraftCaptionGoal goal;
  const char *class_word;  /* what captions call the subject, such as "dog" */
  const char *instruction; /* in place of the goal's */
  double threshold;        /* the least probability of a tag; 0 for the default */
  gpointer profile;        /* a GraftProfile that gets the time of every operation */
} GraftCaptionSettings;
