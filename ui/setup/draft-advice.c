/* What a draft recommends for the options that the user has not set. */
#include "setup/draft-private.h"

#include "dataset/caption.h"
#include "models/catalogue.h"
#include "preferences.h"
#include "setup/last-model.h"
#include "train/setup/defaults.h"

/* A trigger that means nothing to a model yet. */
#define RARE_WORD "ohwx"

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
void
graft_draft_forget(GraftDraft *draft, const char *const *keys)
{
  for (; *keys != NULL; keys++) {
    graft_options_set_key(draft->options, *keys, "", NULL);
    g_hash_table_remove(draft->edited, *keys);
    g_hash_table_remove(draft->refused, *keys);
  }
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

double
graft_draft_alpha_for(const GraftDraft *draft, int rank)
{
  const GraftOptions *options = draft->options;

  return g_hash_table_contains(draft->edited, "alpha")
           ? options->alpha
           : keep_scale(options->alpha, options->rank, rank);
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
      graft_draft_forget(draft, GRAFT_STRINGS("training-adapter"));
    if (g_strcmp0(options->preview_model, before->preview_model) == 0)
      graft_draft_forget(draft, GRAFT_STRINGS("preview-model"));
    if (g_strcmp0(options->preview_lora, before->preview_lora.file) == 0)
      graft_draft_forget(draft, GRAFT_STRINGS("preview-lora"));
  }
  if (draft->goal != NULL)
    set_unless_edited(draft, "training-adapter",
                      extras->training_adapter != NULL ? extras->training_adapter : "", changed);
}

/* The goal's preset, and a name that follows from the trigger or the images' folder. */
gboolean
graft_draft_follow_advice(GraftDraft *draft)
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
    const GraftOption *in_epochs = graft_option_in_epochs(option);
    gboolean clears_epochs = in_epochs != NULL && !graft_options_is_default(options, in_epochs);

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

  g_autofree char *runs = graft_runs_folder(),
                  *wanted = g_build_filename(runs, options->name, NULL);
  g_autofree char *output = graft_queue_unused_folder(draft->queue, wanted);
  set_unless_edited(draft, "output", output, &changed);
  return changed;
}
