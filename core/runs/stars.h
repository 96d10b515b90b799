/* The checkpoints and images of a run that the user has starred. */
#pragma once

#include "options/options.h"

#define GRAFT_RUN_STARS "stars.json"

typedef struct {
  GArray *steps;     /* in the order in which they were starred */
  GPtrArray *images; /* as "./samples/…" if they lie in the run folder */
} GraftStars;

GraftStars *graft_stars_new(void);
void graft_stars_free(GraftStars *stars);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftStars, graft_stars_free)

/* A run without the file has no stars. */
GraftStars *graft_stars_read(const char *folder, GError **error);
GraftStars *graft_stars_parse(const char *text, const char *name, GError **error);

gboolean graft_stars_have_step(const GraftStars *stars, int step);
gboolean graft_stars_have_image(const GraftStars *stars, const char *folder, const char *path);

/* Each changes the file, and returns what that now holds. A starred checkpoint is never pruned. */
GraftStars *graft_star_checkpoint(const GraftOptions *run, int step, gboolean on, GError **error);
GraftStars *graft_star_image(const GraftOptions *run, const char *path, gboolean on,
                             GError **error);

/* The file that holds the LoRA of @step: a checkpoint, the result or the best one. Or NULL. */
char *graft_run_find_lora(const GraftOptions *run, int step);

/* Those steps that have such a file, rising. */
GArray *graft_run_list_lora_steps(const GraftOptions *run);

/* The step that was starred last and still has its file, or 0. */
int graft_run_starred_step(const GraftOptions *run);
