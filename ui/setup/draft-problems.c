/* What stands in the way of starting a draft, or of saving it to the run that it edits. */
#include "setup/draft-private.h"

#include <glib/gi18n.h>

/* Why the model, as far as it is known, cannot do what the goal needs; or NULL. */
const char *
graft_draft_find_model_problem(const GraftDraft *draft)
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

static const char *
find_edit_problem(const GraftDraft *draft, const char *key)
{
  const GraftRun *run = draft->run;
  const GraftOption *option = graft_option_find(key, NULL);
  const GraftOptions *resolved = draft->check->counted ? draft->check->resolved : NULL;

  if (!graft_run_can_change(run, option) &&
      graft_options_differ(run->options, draft->options, option))
    return _("This cannot change once a run has begun. Restore it, or duplicate the run instead.");
  if (g_str_equal(key, draft->options->epochs > 0 ? "epochs" : "steps") && resolved != NULL &&
      resolved->steps < run->step)
    return _("The run is already further than that.");
  if (g_str_equal(key, "output") && run->state == GRAFT_RUN_RUNNING)
    return _("The run is training now. Pause it to save these changes.");
  if (g_str_equal(key, "output") && run->state == GRAFT_RUN_FINISHED)
    return _("The run has finished meanwhile, so these changes cannot be saved to it.");
  return NULL;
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
  if (draft->run != NULL && find_edit_problem(draft, key) != NULL)
    return find_edit_problem(draft, key);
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
  if (g_str_equal(key, "model") && graft_draft_find_model_problem(draft) != NULL)
    return graft_draft_find_model_problem(draft);
  if (g_str_equal(key, "hold-out") && draft->dataset->usable > 0 &&
      options->hold_out >= (int) draft->dataset->usable)
    return _("That leaves no image to train on.");
  if (other != NULL && other != draft->run &&
      (other->state <= GRAFT_RUN_RUNNING || draft->run != NULL))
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
