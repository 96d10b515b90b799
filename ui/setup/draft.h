/* The options of a run that is being set up, and all that is known about them so far. Every page of
 * the wizard shows this one object, so going back loses nothing. It emits "changed", and
 * "recipe-saved". */
#pragma once

#include "job/check.h"
#include "job/dataset-store.h"
#include "job/queue.h"
#include "setup/goals.h"

#define GRAFT_TYPE_DRAFT (graft_draft_get_type())
G_DECLARE_FINAL_TYPE(GraftDraft, graft_draft, GRAFT, DRAFT, GObject)

/* Others may read these, and write only unsaved. */
struct _GraftDraft {
  GObject parent;
  GraftQueue *queue;
  GraftOptions *options;
  GraftRun *run;           /* whose settings these will replace, or NULL for a new run */
  char *recipe;            /* the path of the saved recipe that was chosen, or NULL */
  GraftOptions *advised;   /* what undoing returns to: the recommendation, or a loaded preset */
  double loaded_alpha;     /* which goes with the advised rank, while there is no goal */
  const char *goal;        /* whose advice fills in what is not edited; NULL for a loaded preset */
  gboolean has_own_goal;   /* rather than the one that a new project starts with */
  GHashTable *edited;      /* keys */
  GHashTable *refused;     /* key → why what was typed cannot be used */
  gboolean unsaved;        /* typed into since it was loaded; whoever saves it clears this */
  gboolean has_references; /* of an edit, for any of its folders */
  GraftDatasetStore *dataset;
  char *dataset_problem;         /* its problem, in the window's words */
  GraftVideoSpec spec;           /* to scan for: the model's, or while that is unknown the goal's */
  const GraftModality *modality; /* of that */
  const GraftCatalogueEntry *entry; /* that the model is, or is a copy of; or NULL */
  GVariant *last_models;            /* as they were when the draft was made */

  /* From the last check, which runs in the background after each change. */
  GraftCheck *check; /* without its model, and with its messages in the window's words */
  const char *model_title, *family;
  const GraftCatalogueEntry *model_entry; /* NULL once another model is chosen */
  gboolean model_on_disk, model_edits;
  GraftVideoSpec model_spec;
  const char **unused; /* keys of the options that mean nothing to the model; or NULL */
  gint64 first_budget; /* decides the advised model, which must not change with the device; −1 until
                          known */

  guint check_timeout, generation; /* the dataset store's that have been checked */
  GCancellable *checking;
};

/* @options may be NULL, for a new project. */
GraftDraft *graft_draft_new(GraftQueue *queue, const GraftOptions *options);
GraftDraft *graft_draft_new_for_run(GraftQueue *queue, GraftRun *run);

/* As if typed. Text that the option refuses becomes its problem. */
void graft_draft_set(GraftDraft *draft, const char *key, const char *text);
void graft_draft_refuse(GraftDraft *draft, const char *key,
                        const char *reason); /* until it is set */
void graft_draft_set_goal(GraftDraft *draft, const char *goal);
void graft_draft_set_recipe(GraftDraft *draft, const char *goal, const char *path,
                            const GraftOptions *recipe);

/* The alpha that it would have if @rank were typed. */
double graft_draft_alpha_for(const GraftDraft *draft, int rank);

/* The text that restoring gives, whether the user has left it, and the way back. */
char *graft_draft_advised(const GraftDraft *draft, const GraftOption *option);
gboolean graft_draft_can_restore(const GraftDraft *draft, const GraftOption *option);
void graft_draft_restore(GraftDraft *draft, const GraftOption *option);

/* Whether it learns from pairs, by its goal or by its preset. */
gboolean graft_draft_is_edit(const GraftDraft *draft);
/* For a loaded preset, the goal that comes nearest. */
const GraftGoal *graft_draft_goal(const GraftDraft *draft);
gboolean graft_draft_applies(const GraftDraft *draft, const GraftOption *option);
gboolean graft_draft_model_uses(const GraftDraft *draft, const char *key);

/* Checks again, when something outside has changed. */
void graft_draft_recheck(GraftDraft *draft);
gboolean graft_draft_is_settled(const GraftDraft *draft);

/* What stands in the way of starting, or NULL. */
const char *graft_draft_problem(const GraftDraft *draft, const char *key);
const GraftOption *graft_draft_first_problem(const GraftDraft *draft);
