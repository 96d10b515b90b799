/* What meta/info.json says of a dataset in LeRobot's layout, versions 2.0, 2.1 and 3.0. */
#pragma once

#include "io/json.h"

typedef enum {
  GRAFT_FEATURE_NUMBERS,
  GRAFT_FEATURE_VIDEO,
  GRAFT_FEATURE_IMAGES, /* a camera whose frames are in the table */
} GraftFeatureKind;

typedef struct {
  char *name;
  GraftFeatureKind kind;
  gboolean is_depth;
  int width;   /* of numbers */
  GStrv names; /* one for each of them, or NULL */
} GraftFeature;

typedef struct {
  char *folder;
  char *info_path;
  const char *version;   /* such as "v2.1" */
  gboolean shares_files; /* among episodes, as version 3 does */
  double rate;           /* steps a second */
  GPtrArray *features;   /* GraftFeature, without bookkeeping such as "frame_index" */
  json_t *info;
  json_t *modality; /* GR00T's meta/modality.json, or NULL */
} GraftLerobot;

gboolean graft_is_lerobot_folder(const char *folder);

/* Quick, since it reads no table or video. */
GraftLerobot *graft_lerobot_open(const char *folder, GError **error);
void graft_lerobot_free(GraftLerobot *meta);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftLerobot, graft_lerobot_free)

const GraftFeature *graft_lerobot_find(const GraftLerobot *meta, const char *name);

/* The cameras that are used if none are chosen, in the order of their views. */
GStrv graft_lerobot_default_cameras(const GraftLerobot *meta);
