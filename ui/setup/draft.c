#include "setup/draft.h"

#include "base/background.h"
#include "dataset/caption.h"
#include "models/catalogue.h"
#include "runs/run-folder.h"
#include "setup/last-model.h"
#include "train/setup/defaults.h"
#include "train/setup/resolve.h"
#include "wording.h"

#define CHECK_DELAY_MS 200

/* A trigger that means nothing to a model yet. */
#define RARE_WORD "ohwx"

G_DEFINE_FINAL_TYPE(GraftDraft, graft_draft, G_TYPE_OBJECT)

static guint changed_signal;

static void
set_unless_edited(GraftDraft *draft, const char *key, const char *text, gboolean *changed)
{
  const GraftOption *option = graft_option_find(key, NULL);
  g_autofree char *before = graft_options_get(draft->options, option);

  if (draft->goal != NULL || !g_hash_table_contains(draft->edited, key))
    graft_options_set(draft->advised, option, text, NULL, NULL);
  if (!g_hash_table_contains(draft->edited, key) && !g_str_equal(before, text))
    *changed |= graft_options_set(draft->options, option, text, NULL, NULL);
}

/* The advice decides these again. */
static void
forget(GraftDraft *draft, const char *const *keys)
{
  for (; *keys != NULL; keys++) {
    graft_options_set_key(draft->options, *keys, "", NULL);
    g_hash_table_remove(draft->edited, *keys);
    g_hash_table_remove(draft->refused, *keys);
  }
}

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

/* Why the model, as far as it is known, cannot do what the goal needs; or NULL. */
static const char *
find_model_problem(const GraftDraft *draft)
{
  const GraftGoal *goal = graft_draft_goal(draft);
  const GraftModality *own = graft_modality_of_spec(draft->model_spec);
  GraftModelFlags needed = goal->capability | goal->modality->capability;
  GraftModelFlags present = own->capability | (draft->model_edits ? GRAFT_MODEL_EDITS : 0);

  if (draft->model_title == NULL || (draft->goal == NULL && needed == 0))
    return NULL;
  if (own->is_exclusive && own != goal->modality)
    return _(graft_goal_of_modality(own)->exclusive);
  return (present & needed) != needed ? _(goal->unsuited) : NULL;
}

/* Has the dataset scanned for the model, or for the goal while no model that suits it is known. */
static void
update_folders(GraftDraft *draft)
{
  draft->spec = draft->model_title != NULL && find_model_problem(draft) == NULL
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

/* An edit is best watched with an instruction that it is trained on. */
static void
advise_instruction(const GraftDraft *draft, GraftOptions *advice)
{
  for (guint i = 0; i < graft_dataset_store_count(draft->dataset); i++) {
    const GraftDatasetItem *item = graft_dataset_store_item(draft->dataset, i);

    if (item->references != NULL && item->caption.text != NULL) {
      g_autofree char *whole = item->whole != NULL
                                 ? g_strdup(item->whole)
                                 : graft_caption_compose(item->caption.text, draft->options->prompt,
                                                         draft->options->trigger);

      graft_options_set_key(advice, "sample-prompt", g_strdelimit(whole, "\r\n", ' '), NULL);
      return;
    }
  }
}

static gboolean
has_typed_trigger(const GraftDraft *draft)
{
  return g_hash_table_contains(draft->edited, "trigger") && draft->options->trigger != NULL;
}

/* Folders such as "3_sks dog" have their trigger words already. If those caption every image and
 * no other trigger is wanted, gives the first caption, and whether all have that one. */
static const char *
find_folder_caption(const GraftDraft *draft, gboolean *is_only)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(draft->options);
  const char *first = NULL;

  *is_only = TRUE;
  for (guint i = 0; !has_typed_trigger(draft) && i < graft_dataset_store_count(draft->dataset);
       i++) {
    const GraftDatasetItem *item = graft_dataset_store_item(draft->dataset, i);
    const char *name = item->folder_caption;

    if (name == NULL || g_strcmp0(item->caption.text, "") != 0 ||
        graft_inherited_caption(draft->options, concepts, item->folder, name) != name)
      return NULL;
    first = first != NULL ? first : name;
    *is_only &= g_str_equal(first, name);
  }
  return first;
}

/* With several names the goal's caption stays, so that Review tells what overrules it. */
static void
advise_words(const GraftDraft *draft, GraftOptions *advice)
{
  gboolean is_only;
  const char *caption = find_folder_caption(draft, &is_only);
  gboolean needs_trigger = caption == NULL && graft_draft_goal(draft)->modality->has_files;

  graft_options_set_key(advice, "trigger", needs_trigger ? RARE_WORD : "", NULL);
  if (caption != NULL)
    graft_options_set_key(advice, "sample-prompt", caption, NULL);
  if (caption != NULL && is_only)
    graft_options_set_key(advice, "prompt", "", NULL);
}

/* A model that is only known by its files keeps the last family until they have been read. */
static const char *
family_of(const GraftDraft *draft, const char *model)
{
  const GraftFamily *offered = graft_catalogue_family_of(model);

  if (g_strcmp0(model, GRAFT_PRACTICE_MODEL) == 0)
    return GRAFT_PRACTICE_MODEL;
  if (offered != NULL)
    return offered->name;
  return draft->family != NULL ? draft->family : graft_families[0]->name;
}

/* The alpha with which @new_rank has the scale that @alpha gives @rank. */
static double
keep_scale(double alpha, int rank, int new_rank)
{
  if (alpha == GRAFT_AUTO || rank == GRAFT_AUTO || rank == new_rank)
    return alpha;
  return new_rank == GRAFT_AUTO ? GRAFT_AUTO : alpha * new_rank / rank;
}

static void
keep_loaded_scale(GraftDraft *draft, gboolean *changed)
{
  draft->advised->alpha =
    keep_scale(draft->loaded_alpha, draft->advised->rank, draft->options->rank);

  g_autofree char *text = graft_options_get(draft->advised, graft_option_find("alpha", NULL));
  set_unless_edited(draft, "alpha", text, changed);
}

/* An edit's "after" says nothing of it, so the folder above names it. */
static char *
name_after_folder(const GraftDraft *draft, const char *folder)
{
  g_autofree char *name = g_filename_display_basename(folder), *folded = g_ascii_strdown(name, -1),
                  *parent = g_path_get_dirname(folder);
  gboolean is_role = g_strv_contains(GRAFT_STRINGS("after", "target", "targets", "output",
                                                   "outputs", "edited", "result", "results", "end"),
                                     folded);

  return graft_draft_is_edit(draft) && is_role && !g_str_equal(parent, "/") &&
             !g_str_equal(parent, g_get_home_dir())
           ? g_filename_display_basename(parent)
           : g_steal_pointer(&name);
}

/* The last choice for such a goal, or else the catalogue's. */
static GraftOptions *
advise_model(const GraftDraft *draft)
{
  const GraftGoal *goal = graft_draft_goal(draft);
  const GraftCatalogueEntry *entry = graft_catalogue_recommend(
    goal->capability | goal->modality->capability, MAX(draft->first_budget, 0));
  GraftOptions *options = graft_options_new();

  graft_options_set_key(options, "model", entry->id, NULL);
  graft_last_model_recall(draft->last_models, goal, options);
  return options;
}

static GraftOptions *
advise(const GraftDraft *draft)
{
  g_autoptr(GraftOptions) usual = advise_model(draft);
  gboolean is_own = g_hash_table_contains(draft->edited, "model");
  GraftOptions *advice = graft_default_options(
    draft->goal, family_of(draft, is_own ? draft->options->model : usual->model),
    draft->dataset->usable, NULL);

  if (advice == NULL)
    return NULL;
  for (const char *const *key = GRAFT_MODEL_KEYS; draft->first_budget >= 0 && *key != NULL; key++) {
    g_autofree char *text = graft_options_get(usual, graft_option_find(*key, NULL));

    if (!is_own || g_str_equal(*key, "model") ||
        g_strcmp0(usual->model, draft->options->model) == 0)
      graft_options_set_key(advice, *key, text, NULL);
  }
  advice->int8_matmul = draft->check->int8.is_recommended;
  if (graft_optimizers[draft->options->optimizer].finds_rate)
    advice->learning_rate = GRAFT_AUTO; /* the presets' rates are for AdamW */
  if (g_hash_table_contains(draft->edited, "rank"))
    advice->alpha = keep_scale(advice->alpha, advice->rank, draft->options->rank);
  advise_words(draft, advice);
  if (graft_draft_is_edit(draft))
    advise_instruction(draft, advice);
  return advice;
}

/* What was offered for one model does not go with the next. */
static void
follow_entry(GraftDraft *draft, gboolean *changed)
{
  const GraftOptions *options = draft->options;
  const GraftCatalogueEntry *named = graft_catalogue_find(options->model);
  const GraftCatalogueExtras *before = graft_catalogue_extras(draft->entry);

  draft->entry = named != NULL ? named : draft->model_entry;

  const GraftCatalogueExtras *extras = graft_catalogue_extras(draft->entry);
  if (before->id != NULL && before != extras) {
    *changed = TRUE;
    if (options->training_adapter == NULL ||
        g_strcmp0(options->training_adapter, before->training_adapter) == 0)
      forget(draft, GRAFT_STRINGS("training-adapter"));
    if (g_strcmp0(options->preview_model, before->preview_model) == 0)
      forget(draft, GRAFT_STRINGS("preview-model"));
    if (g_strcmp0(options->preview_lora, before->preview_lora.file) == 0)
      forget(draft, GRAFT_STRINGS("preview-lora"));
  }
  if (draft->goal != NULL)
    set_unless_edited(draft, "training-adapter",
                      extras->training_adapter != NULL ? extras->training_adapter : "", changed);
}

/* The goal's preset, and a name that follows from the trigger or the images' folder. */
static gboolean
follow_advice(GraftDraft *draft)
{
  const GraftOptions *options = draft->options;
  gboolean changed = FALSE;
  g_autoptr(GraftOptions) advice = draft->goal != NULL ? advise(draft) : NULL;
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);
  g_autofree char *folder =
    concepts->len > 0
      ? name_after_folder(draft, ((const GraftConcept *) concepts->pdata[0])->images)
      : g_strdup("");

  for (const GraftOption *option = graft_option_table; advice != NULL && option->key != NULL;
       option++) {
    g_autofree char *text = graft_options_get(advice, option);
    gboolean clears_epochs = g_str_equal(option->key, "steps") && options->epochs > 0;

    if (!clears_epochs &&
        !g_strv_contains(GRAFT_STRINGS("images", "trigger", "name", "output", "training-adapter"),
                         option->key))
      set_unless_edited(draft, option->key, text, &changed);
  }
  follow_entry(draft, &changed);
  if (draft->goal == NULL)
    keep_loaded_scale(draft, &changed);
  if (advice != NULL) {
    gboolean named = has_typed_trigger(draft);

    set_unless_edited(draft, "trigger", advice->trigger != NULL ? advice->trigger : "", &changed);
    set_unless_edited(draft, "name",
                      named             ? options->trigger
                      : *folder != '\0' ? folder
                                        : "lora",
                      &changed);
  }

  g_autofree char *wanted = g_build_filename(g_get_home_dir(), "Graft", options->name, NULL);
  g_autofree char *output = graft_queue_unused_folder(draft->queue, wanted);
  set_unless_edited(draft, "output", output, &changed);
  return changed;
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
                     : draft->model_title != NULL && find_model_problem(draft) == NULL))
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
  if (follow_advice(draft))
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
    forget(draft, GRAFT_STRINGS("variant"));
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
  follow_advice(draft);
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
  if (follow_advice(draft))
    graft_draft_recheck(draft);
}

void
graft_draft_refuse(GraftDraft *draft, const char *key, const char *reason)
{
  g_hash_table_insert(draft->refused, (gpointer) graft_option_find(key, NULL)->key,
                      graft_name_fields(reason));
  g_signal_emit(draft, changed_signal, 0);
}

void
graft_draft_set_goal(GraftDraft *draft, const char *goal)
{
  if (draft->goal == NULL)
    g_hash_table_add(draft->edited, "alpha");
  /* A goal fills in what a loaded preset has left at its default. */
  for (const GraftOption *option = graft_option_table; draft->goal == NULL && option->key != NULL;
       option++)
    if (option->group >= GRAFT_GROUP_ADAPTER && option->group <= GRAFT_GROUP_NOISE &&
        graft_options_is_default(draft->options, option))
      g_hash_table_remove(draft->edited, option->key);
  if (!g_str_equal(goal, GRAFT_GOAL_EDIT))
    forget(draft, GRAFT_STRINGS("reference-images", "reference"));
  draft->has_references = has_references(draft);
  draft->goal = goal;
  draft->has_own_goal = TRUE;
  if (find_model_problem(draft) != NULL)
    forget(draft, GRAFT_MODEL_KEYS);
  follow_advice(draft);
  graft_draft_recheck(draft);
}

static gboolean
lacks_class_images(const GraftDraft *draft)
{
  const GPtrArray *scans = draft->dataset->scans;
  const GraftFolderScan *last = scans->len > 0 ? scans->pdata[scans->len - 1] : NULL;

  return draft->options->class_prompt == NULL && last != NULL &&
         graft_folder_scan_is_for_class(last) &&
         g_strcmp0(last->folders.images, draft->options->class_images) == 0 &&
         (last->dataset == NULL || last->dataset->images->len == 0);
}

const char *
graft_draft_problem(const GraftDraft *draft, const char *key)
{
  const GraftOptions *options = draft->options;
  const char *refused = g_hash_table_lookup(draft->refused, key);
  const GraftRun *other =
    g_str_equal(key, "output") ? graft_queue_find(draft->queue, options->output) : NULL;

  if (refused != NULL)
    return refused;
  if (g_str_equal(key, "images") && !graft_options_has_dataset(options))
    return _(graft_goal_of_modality(draft->modality)->no_dataset);
  if (draft->dataset_problem != NULL && g_str_equal(key, draft->dataset->problem_key))
    return draft->dataset_problem;
  if (g_str_equal(key, "class-images") && lacks_class_images(draft))
    return _(
      "There are no regularisation images in this folder. Choose another, or give a class prompt "
      "so that Graft generates them.");
  if (g_str_equal(key, "reference-images") && graft_draft_is_edit(draft) && !draft->has_references)
    return _("Choose the folder of reference images.");
  if (g_str_equal(key, "model") && find_model_problem(draft) != NULL)
    return find_model_problem(draft);
  if (g_str_equal(key, "hold-out") && draft->dataset->usable > 0 &&
      options->hold_out >= (int) draft->dataset->usable)
    return _("That leaves no image to train on.");
  if (other != NULL && other->state <= GRAFT_RUN_RUNNING)
    return _("Another run in the queue uses this folder. Choose a new one.");
  return g_hash_table_lookup(draft->check->problems, key);
}

const GraftOption *
graft_draft_first_problem(const GraftDraft *draft)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (graft_draft_problem(draft, option->key) != NULL)
      return option;
  return NULL;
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
  else if ((graft_dataset_store_is_settled(draft->dataset) && follow_advice(draft)) || scanned)
    graft_draft_recheck(draft);
  else
    g_signal_emit(draft, changed_signal, 0);
}

GraftDraft *
graft_draft_new(GraftQueue *queue, const GraftOptions *options)
{
  GraftDraft *draft = g_object_new(GRAFT_TYPE_DRAFT, NULL);

  draft->queue = g_object_ref(queue);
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
  if (options != NULL && options->output != NULL && graft_run_exists(options)) {
    g_autofree char *output = graft_queue_unused_folder(queue, options->output);
    graft_options_set_key(draft->options, "output", output, NULL);
  }
  draft->advised = graft_options_copy(draft->options);
  draft->loaded_alpha = draft->options->alpha;
  g_hash_table_remove(draft->edited, "alpha"); /* it follows the rank until it is typed */
  g_signal_connect_object(draft->dataset, "changed", G_CALLBACK(on_dataset_store_changed), draft,
                          G_CONNECT_SWAPPED);
  follow_advice(draft);
  graft_draft_recheck(draft);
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
