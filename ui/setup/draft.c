#include "setup/draft-private.h"

#include "base/background.h"
#include "models/catalogue.h"
#include "options/saved-recipes.h"
#include "runs/run-folder.h"
#include "setup/last-model.h"
#include "train/setup/defaults.h"
#include "train/setup/resolve.h"
#include "wording.h"

#define CHECK_DELAY_MS 200

G_DEFINE_FINAL_TYPE(GraftDraft, graft_draft, G_TYPE_OBJECT)

static guint changed_signal;

static gboolean
has_references(const GraftDraft *draft)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(draft->options);

  for (guint i = 0; i < concepts->len; i++)
    if (((const GraftConcept *) concepts->pdata[i])->reference_images != NULL)
      return TRUE;
  return draft->options->reference_images != NULL;
}

gboolean
graft_draft_is_edit(const GraftDraft *draft)
{
  return g_strcmp0(draft->goal, GRAFT_GOAL_EDIT) == 0 || draft->has_references;
}

const GraftGoal *
graft_draft_goal(const GraftDraft *draft)
{
  if (draft->goal != NULL)
    return graft_goal_find(draft->goal);
  return draft->has_references ? graft_goal_find(GRAFT_GOAL_EDIT) : graft_goals;
}

/* Has the dataset scanned for the model, or for the goal while no model that suits it is known. */
static void
update_folders(GraftDraft *draft)
{
  draft->spec = draft->model_title != NULL && graft_draft_find_model_problem(draft) == NULL
                  ? draft->model_spec
                  : *graft_draft_goal(draft)->modality->default_spec;
  draft->modality = graft_modality_of_spec(draft->spec);
  graft_dataset_store_set_folders(draft->dataset, draft->options, draft->spec);
}

gboolean
graft_draft_applies(const GraftDraft *draft, const GraftOption *option)
{
  GraftOptions options = graft_modality_resolve(draft->modality, draft->options);
  return option->applies == NULL || option->applies(&options);
}

gboolean
graft_draft_model_uses(const GraftDraft *draft, const char *key)
{
  return draft->unused == NULL || !g_strv_contains(draft->unused, key);
}

/* The practice model is for one try, and a preset's model is no choice. */
static void
remember_model(const GraftDraft *draft)
{
  const GraftGoal *goal = graft_draft_goal(draft);
  const GraftCatalogueEntry *entry = graft_catalogue_find(draft->options->model);
  gboolean is_chosen = FALSE;

  for (const char *const *key = GRAFT_MODEL_KEYS; *key != NULL; key++)
    is_chosen |= g_hash_table_contains(draft->edited, *key);
  if (is_chosen && draft->goal != NULL &&
      g_strcmp0(draft->options->model, GRAFT_PRACTICE_MODEL) != 0 &&
      (entry != NULL ? graft_goal_suits(goal, entry)
                     : draft->model_title != NULL && graft_draft_find_model_problem(draft) == NULL))
    graft_last_model_save(goal, draft->options);
}

static void
adopt_check(gpointer owner, gpointer data)
{
  GraftDraft *draft = owner;
  GraftCheck *check = data;
  GraftCheck last = *draft->check;
  g_autoptr(GraftModel) model = g_steal_pointer(&check->model);
  g_autofree char *reason = check->variant_reason;
  GHashTableIter iter;
  gpointer message;

  g_hash_table_iter_init(&iter, check->problems);
  while (g_hash_table_iter_next(&iter, NULL, &message))
    g_hash_table_iter_replace(&iter, graft_name_fields(message));
  check->variant_reason = graft_name_fields(reason);
  g_clear_pointer(&check->scans, g_ptr_array_unref);
  *draft->check = *check;
  *check = last; /* which is freed after this */
  check = draft->check;
  if (draft->first_budget < 0)
    draft->first_budget = check->device.memory > 0 ? (gint64) check->device.budget : 0;
  g_free(draft->unused);
  draft->unused = model != NULL ? graft_list_unused_options(model) : NULL;
  draft->model_edits = model != NULL && graft_model_takes(model, GRAFT_SOURCE_REFERENCES);
  draft->model_title = model != NULL ? model->title : NULL;
  draft->model_entry = model != NULL ? graft_catalogue_entry_of(model) : NULL;
  draft->model_on_disk = model != NULL && graft_model_has_weights(model);
  if (model != NULL) {
    draft->family = model->family->name;
    draft->model_spec = model->video;
  }
  remember_model(draft);
  update_folders(draft);
  graft_dataset_store_set_options(
    draft->dataset, draft->check->resolved != NULL ? draft->check->resolved : draft->options,
    g_steal_pointer(&model));
  if (graft_draft_follow_advice(draft))
    graft_draft_recheck(draft);
  g_signal_emit(draft, changed_signal, 0);
}

static void
start_check(gpointer data)
{
  static const GraftBackground kind = {graft_check_run, adopt_check, .free = graft_check_free};
  GraftDraft *draft = data;
  const GraftDatasetStore *dataset = draft->dataset;
  GraftCheck *check = graft_check_new(draft->options);

  draft->check_timeout = 0;
  check->options->resume = draft->run != NULL && draft->run->begun;
  update_folders(draft);
  check->scans = dataset->scanning == NULL ? g_ptr_array_ref(dataset->scans) : NULL;
  graft_background_start(draft, &draft->checking, &kind, check);
}

void
graft_draft_recheck(GraftDraft *draft)
{
  graft_background_cancel(&draft->checking);
  g_clear_handle_id(&draft->check_timeout, g_source_remove);
  draft->check_timeout = g_timeout_add_once(CHECK_DELAY_MS, start_check, draft);
  g_signal_emit(draft, changed_signal, 0);
}

gboolean
graft_draft_is_settled(const GraftDraft *draft)
{
  return draft->check_timeout == 0 && draft->checking == NULL &&
         graft_dataset_store_is_settled(draft->dataset);
}

void
graft_draft_set(GraftDraft *draft, const char *key, const char *text)
{
  const GraftOption *option = graft_option_find(key, NULL);
  g_autofree char *model = g_strdup(draft->options->model);
  g_autoptr(GError) error = NULL;

  g_hash_table_add(draft->edited, (gpointer) option->key);
  draft->unsaved = TRUE;
  if (graft_options_set(draft->options, option, text, g_get_home_dir(), &error))
    g_hash_table_remove(draft->refused, option->key);
  else
    g_hash_table_insert(draft->refused, (gpointer) option->key, graft_name_fields(error->message));
  if (g_strcmp0(model, draft->options->model) != 0) {
    graft_draft_forget(draft, GRAFT_STRINGS("variant"));
    draft->model_entry = NULL;
  }
  draft->has_references = has_references(draft);
  if (draft->goal != NULL && draft->has_references)
    draft->goal = GRAFT_GOAL_EDIT;
  if (draft->goal != NULL && g_str_equal(option->key, "images") && draft->options->images != NULL) {
    const GraftModality *modality = graft_modality_of_folder(draft->options->images);

    if (modality->is_exclusive)
      graft_draft_set_goal(draft, graft_goal_of_modality(modality)->name);
  }
  graft_draft_follow_advice(draft);
  graft_draft_recheck(draft);
}

char *
graft_draft_advised(const GraftDraft *draft, const GraftOption *option)
{
  /* What a preset sets in vain can be taken back too. */
  if (draft->goal == NULL && !graft_draft_model_uses(draft, option->key))
    return g_strdup(option->fallback);
  return graft_options_get(draft->advised, option);
}

gboolean
graft_draft_can_restore(const GraftDraft *draft, const GraftOption *option)
{
  g_autofree char *text = graft_options_get(draft->options, option),
                  *advised = graft_draft_advised(draft, option);

  return g_hash_table_contains(draft->refused, option->key) ||
         (g_hash_table_contains(draft->edited, option->key) && !g_str_equal(text, advised));
}

void
graft_draft_restore(GraftDraft *draft, const GraftOption *option)
{
  g_autofree char *advised = graft_draft_advised(draft, option);

  graft_draft_set(draft, option->key, advised);
  if (draft->goal != NULL || g_str_equal(option->key, "alpha"))
    g_hash_table_remove(draft->edited, option->key);
  if (graft_draft_follow_advice(draft))
    graft_draft_recheck(draft);
}

void
graft_draft_refuse(GraftDraft *draft, const char *key, const char *reason)
{
  g_hash_table_insert(draft->refused, (gpointer) graft_option_find(key, NULL)->key,
                      graft_name_fields(reason));
  g_signal_emit(draft, changed_signal, 0);
}

/* A @recipe counts as typed. Without one, the advice decides its options again. */
static void
take_recipe(GraftDraft *draft, const GraftOptions *recipe)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    if (!graft_option_is_in_recipe(option))
      continue;
    graft_draft_forget(draft, GRAFT_STRINGS(option->key));
    if (recipe == NULL || (recipe->model == NULL && option->group == GRAFT_GROUP_MODEL))
      continue;

    g_autofree char *text = graft_options_get(recipe, option);
    graft_options_set(draft->options, option, text, NULL, NULL);
    g_hash_table_add(draft->edited, (gpointer) option->key);
  }
  draft->model_entry = NULL;
}

void
graft_draft_set_recipe(GraftDraft *draft, const char *goal, const char *path,
                       const GraftOptions *recipe)
{
  graft_draft_set_goal(draft, goal);
  take_recipe(draft, recipe);
  draft->recipe = g_strdup(path);
  graft_draft_follow_advice(draft);
  graft_draft_recheck(draft);
}

void
graft_draft_set_goal(GraftDraft *draft, const char *goal)
{
  if (draft->recipe != NULL)
    take_recipe(draft, NULL);
  g_clear_pointer(&draft->recipe, g_free);
  if (draft->goal == NULL)
    g_hash_table_add(draft->edited, "alpha");
  /* A goal fills in what a loaded preset has left at its default. */
  for (const GraftOption *option = graft_option_table; draft->goal == NULL && option->key != NULL;
       option++)
    if (option->group >= GRAFT_GROUP_ADAPTER && option->group <= GRAFT_GROUP_NOISE &&
        graft_options_is_default(draft->options, option))
      g_hash_table_remove(draft->edited, option->key);
  if (!g_str_equal(goal, GRAFT_GOAL_EDIT))
    graft_draft_forget(draft, GRAFT_STRINGS("reference-images", "reference"));
  draft->has_references = has_references(draft);
  draft->goal = goal;
  draft->has_own_goal = TRUE;
  if (graft_draft_find_model_problem(draft) != NULL)
    graft_draft_forget(draft, GRAFT_MODEL_KEYS);
  graft_draft_follow_advice(draft);
  graft_draft_recheck(draft);
}

/* A folder of mostly videos decides the goal, if neither that nor a model has been chosen. */
static gboolean
wants_motion(const GraftDraft *draft)
{
  return draft->goal != NULL && !draft->has_own_goal && !draft->has_references &&
         !g_hash_table_contains(draft->edited, "model") &&
         draft->dataset->skipped_videos > draft->dataset->usable;
}

static void
on_dataset_store_changed(GraftDraft *draft)
{
  gboolean scanned = draft->generation != draft->dataset->generation;

  draft->generation = draft->dataset->generation;
  g_free(draft->dataset_problem);
  draft->dataset_problem = graft_name_fields(draft->dataset->problem);
  if (scanned && wants_motion(draft))
    graft_draft_set_goal(draft, GRAFT_GOAL_MOTION);
  else if ((graft_dataset_store_is_settled(draft->dataset) && graft_draft_follow_advice(draft)) ||
           scanned)
    graft_draft_recheck(draft);
  else
    g_signal_emit(draft, changed_signal, 0);
}

static GraftDraft *
new_draft(GraftQueue *queue, const GraftOptions *options, GraftRun *run)
{
  GraftDraft *draft = g_object_new(GRAFT_TYPE_DRAFT, NULL);

  draft->queue = g_object_ref(queue);
  g_set_object(&draft->run, run);
  draft->options = options != NULL ? graft_options_copy(options) : graft_options_new();
  draft->has_references = has_references(draft);
  draft->goal = options != NULL ? NULL : graft_goals->name;
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    if (option->group == GRAFT_GROUP_CALL)
      graft_options_set(draft->options, option, "", NULL, NULL);
    else if (options != NULL && (options->output != NULL || !g_str_equal(option->key, "output")))
      g_hash_table_add(draft->edited, (gpointer) option->key);
  }

  /* Settings that have been used want a folder beside the old run. */
  if (run == NULL && options != NULL && options->output != NULL && graft_run_exists(options)) {
    g_autofree char *output = graft_queue_unused_folder(queue, options->output);
    graft_options_set_key(draft->options, "output", output, NULL);
  }
  draft->advised = graft_options_copy(draft->options);
  draft->loaded_alpha = draft->options->alpha;
  g_hash_table_remove(draft->edited, "alpha"); /* it follows the rank until it is typed */
  g_signal_connect_object(draft->dataset, "changed", G_CALLBACK(on_dataset_store_changed), draft,
                          G_CONNECT_SWAPPED);
  graft_draft_follow_advice(draft);
  graft_draft_recheck(draft);
  return draft;
}

GraftDraft *
graft_draft_new(GraftQueue *queue, const GraftOptions *options)
{
  return new_draft(queue, options, NULL);
}

static void
emit_changed(GraftDraft *draft)
{
  g_signal_emit(draft, changed_signal, 0);
}

/* The run may start while it is edited. */
GraftDraft *
graft_draft_new_for_run(GraftQueue *queue, GraftRun *run)
{
  GraftDraft *draft = new_draft(queue, run->options, run);

  g_signal_connect_object(queue, "changed", G_CALLBACK(emit_changed), draft, G_CONNECT_SWAPPED);
  return draft;
}

static void
graft_draft_finalize(GObject *object)
{
  GraftDraft *draft = GRAFT_DRAFT(object);

  graft_background_cancel(&draft->checking);
  g_clear_handle_id(&draft->check_timeout, g_source_remove);
  graft_options_free(draft->options);
  graft_options_free(draft->advised);
  g_free(draft->unused);
  g_free(draft->dataset_problem);
  g_free(draft->recipe);
  g_clear_object(&draft->run);
  g_variant_unref(draft->last_models);
  g_hash_table_unref(draft->edited);
  g_hash_table_unref(draft->refused);
  graft_check_free(draft->check);
  g_object_unref(draft->dataset);
  g_object_unref(draft->queue);
  G_OBJECT_CLASS(graft_draft_parent_class)->finalize(object);
}

static void
graft_draft_class_init(GraftDraftClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_draft_finalize;
  changed_signal = g_signal_new("changed", GRAFT_TYPE_DRAFT, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
                                G_TYPE_NONE, 0);
  g_signal_new("recipe-saved", GRAFT_TYPE_DRAFT, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
               G_TYPE_NONE, 0);
}

static void
graft_draft_init(GraftDraft *draft)
{
  draft->edited = g_hash_table_new(g_str_hash, g_str_equal);
  draft->refused = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  draft->check = graft_check_new(NULL);
  draft->last_models = graft_last_models_load();
  draft->first_budget = -1;
  draft->modality = graft_goals->modality;
  draft->dataset = g_object_new(GRAFT_TYPE_DATASET_STORE, NULL);
}
