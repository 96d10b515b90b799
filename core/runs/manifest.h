/* pictures.json: what a run had trained on at its last checkpoint, and how each image fared. */
#pragma once

#include "dataset/collection.h"
#include "runs/image-losses.h"

#define GRAFT_RUN_MANIFEST "pictures.json"

/* What the validation loss is measured with, and from which step on it has been. */
typedef struct {
  guint64 digest; /* 0 if unknown */
  int since;
} GraftValidationId;

gboolean graft_manifest_write(const char *folder, int step, const GraftCollection *collection,
                              const GraftCollection *regularisation,
                              GraftValidationId validation_id, const GraftImageLosses *image_losses,
                              GError **error);
GraftValidationId graft_manifest_read_validation(const char *folder);

/* Adds a sentence for each way in which the images differ from the manifest, if there is one. */
void graft_manifest_compare(const char *folder, const GraftCollection *collection,
                            const GraftCollection *regularisation, GPtrArray *notices);

typedef struct {
  char *path, *caption;
  GraftImageLoss loss;
  guint64 id; /* the low half of its digest */
} GraftManifestEntry;

/* A GraftManifestEntry for each image that was seen, the highest loss first. */
GPtrArray *graft_manifest_read_losses(const char *folder);
