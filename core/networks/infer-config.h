/* A single file has no config, so one is made from the shapes of its tensors. All names here are
 * those of diffusers, whatever the file's own. */
#pragma once

#include "io/weights/weights.h"

/* The config starts with what is known beforehand, and keeps the first error. */
typedef struct {
  GraftWeights *weights;
  GraftConfig *config;
} GraftConfigInference;

/* One dimension of a tensor; or 1, and an error, if the file lacks it. */
int graft_infer_dim(GraftConfigInference inference, int axis, const char *format, ...)
  G_GNUC_PRINTF(3, 4);

/* Whether any tensor's name starts like this. */
gboolean graft_infer_has(GraftConfigInference inference, const char *format, ...)
  G_GNUC_PRINTF(2, 3);

/* For how many numbers in a row, from 0, some name starts with @before, the number, and @after. */
int graft_infer_count(GraftConfigInference inference, const char *before, const char *after);

/* How many blocks a published network of this width has. A list of them ends with {0}. */
typedef struct {
  int width, blocks;
} GraftDepth;

/* Gives @key the number of blocks whose names start with @before, unless the config has one. At a
 * @published width it is at least the published number, so that missing blocks are an error. */
void graft_infer_depth(GraftConfigInference inference, const char *key, const char *before,
                       int width, const GraftDepth *published);

#define GRAFT_DEPTHS(...) ((const GraftDepth[]){__VA_ARGS__, {0}})

/* What shapes tell replaces what was known. Each takes its JSON value. */
void graft_infer_set(GraftConfigInference inference, const char *key, json_t *value);
void graft_infer_set_int(GraftConfigInference inference, const char *key, int value);
void graft_infer_set_dim(GraftConfigInference inference, const char *key, int axis,
                         const char *name);

/* What they do not tell only fills gaps. */
void graft_infer_assume(GraftConfigInference inference, json_t *object);

/* Reads constants: JSON that is written with single quotes. NULL gives an empty object. */
json_t *graft_constants(const char *text);
