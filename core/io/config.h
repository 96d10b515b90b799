/* A model's config file. Published files lack later keys, so every read names its default. Like a
 * graph, a config keeps its first error and goes on answering, and its reader asks once. */
#pragma once

#include "io/json.h"

typedef struct {
  char *path;
  json_t *root;
  GError *error;
} GraftConfig;

/* Takes @root. */
GraftConfig *graft_config_new(const char *path, json_t *root);
GraftConfig *graft_config_read(const char *path, GError **error);
/* The object at @key as a config of its own, or the whole again if there is none. */
GraftConfig *graft_config_within(const GraftConfig *config, const char *key);
void graft_config_free(GraftConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftConfig, graft_config_free)

gboolean graft_config_check(const GraftConfig *config, GError **error);

/* Notes that the value of @key is one that Graft cannot use, unless @condition holds. */
void graft_config_require(GraftConfig *config, const char *key, gboolean condition);

/* Requires each key of the JSON object @expected to be absent, null, or as it is there. */
void graft_config_expect(GraftConfig *config, const char *expected);

int graft_config_int(GraftConfig *config, const char *key, int fallback, int least, int most);
double graft_config_number(GraftConfig *config, const char *key, double fallback);
double graft_config_positive(GraftConfig *config, const char *key, double fallback);
gboolean graft_config_flag(GraftConfig *config, const char *key, gboolean fallback);

/* The index of the value in @choices, which ends with NULL. The first is the default. */
int graft_config_choice(GraftConfig *config, const char *key, const char *const *choices);

/* Lists. Where one value stands for a list, it holds for every item. */
int graft_config_length(GraftConfig *config, const char *key, int most);
void graft_config_numbers(GraftConfig *config, const char *key, float *values, int count);
int graft_config_int_at(GraftConfig *config, const char *key, int index, int fallback, int most);
int graft_config_choice_at(GraftConfig *config, const char *key, int index,
                           const char *const *choices);

#define GRAFT_STRINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
