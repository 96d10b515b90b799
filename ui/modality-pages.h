/* How the window's pages differ with what a run learns from. */
#pragma once

#include "setup/draft.h"

/* Its texts are not yet translated. */
typedef struct {
  const char *add_title, *add_text;        /* while the dataset step is empty */
  const char *training_keys, *review_keys; /* of those steps' option lists */
  const char *losses_title;

  /* These replace what is shown of image files, and are NULL where there are such. */
  const char *dataset_page;                       /* a type of view */
  char *(*describe_run)(const GraftDraft *draft); /* NULL while there is no dataset */
  const char *outliers;                           /* with their number */
  const char *result_icon, *result_title, *result_text;
  const char *export_title, *export_suffix;
  gboolean (*export)(const char *lora, const char *path, GError **error);
} GraftModalityPages;

const GraftModalityPages *graft_modality_pages(const GraftModality *modality);
