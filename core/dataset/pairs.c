/* Matches the pictures of an edit with those that they are made from. */
#include "base/file.h"
#include "dataset/listing.h"

static void
add_reference(GraftFind *target, const char *path)
{
  GraftPicture *picture = target->picture;

  if (picture->n_references == GRAFT_MAX_REFERENCES)
    target->unpaired = _("It has too many source pictures");
  else
    picture->references[picture->n_references++] = graft_picture_new(path);
}

static void
add_source(GraftFind *target, GraftFind *source)
{
  if (source == NULL)
    return;
  source->serves = TRUE;
  add_reference(target, source->picture->path);
}

/* STEM alone, or STEM_0, STEM_1 and so on. People also count from 1. */
static void
pair_by_name(GraftFind *target, GHashTable *sources, GHashTable *targets)
{
  GraftFind *source = g_hash_table_lookup(sources, target->name);

  add_source(target, source != NULL ? source : g_hash_table_lookup(sources, target->stem));
  for (int number = 0, next = 1; number <= 2 * GRAFT_MAX_REFERENCES; number++) {
    g_autofree char *plain = g_strdup_printf("%s_%d", target->stem, number);
    g_autofree char *padded = g_strdup_printf("%s_%04d", target->stem, number);
    const char *stem = g_hash_table_contains(sources, plain) ? plain : padded;

    /* A source with another target's very name belongs to that one. */
    source = g_hash_table_contains(targets, stem) ? NULL : g_hash_table_lookup(sources, stem);
    if (source == NULL)
      continue;
    if (number > next) {
      target->unpaired = _("The numbers of its source pictures have a gap");
      return;
    }
    add_source(target, source);
    next = number + 1;
  }
}

/* With a folder of sources, @by_key, a row counts only if it points there. */
static gboolean
pair_by_row(GraftFind *target, GHashTable *by_key)
{
  if (target->row == NULL)
    return FALSE;
  for (char **path = target->row->sources; *path != NULL; path++) {
    g_autofree char *key = graft_path_key(*path);
    GraftFind *source = by_key != NULL ? g_hash_table_lookup(by_key, key) : NULL;

    if (source != NULL)
      add_source(target, source);
    else if (by_key == NULL || path > target->row->sources)
      add_reference(target, *path);
    else
      return FALSE;
  }
  return target->picture->n_references > 0;
}

static void
report_unused(const GraftSurvey *images, const GraftSurvey *sources, GraftDataset *dataset)
{
  g_autoptr(GHashTable) used = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < images->pictures->len; i++) {
    const GraftFind *target = images->pictures->pdata[i];

    for (int r = 0; target->unpaired == NULL && r < target->picture->n_references; r++)
      g_hash_table_add(used, target->picture->references[r]->path);
  }
  for (guint i = 0; i < sources->pictures->len; i++) {
    const char *path = ((GraftFind *) sources->pictures->pdata[i])->picture->path;

    if (!g_hash_table_contains(used, path))
      graft_dataset_skip(dataset, path, _("No picture is made from it"), FALSE)->unused = TRUE;
  }
}

void
graft_survey_pair(GraftSurvey *images, GraftSurvey *sources, GraftDataset *dataset)
{
  g_autoptr(GHashTable) targets = graft_finds_index(images->pictures);
  g_autoptr(GHashTable) labels = graft_finds_index((sources != NULL ? sources : images)->labels);
  g_autoptr(GHashTable) by_name = sources != NULL ? graft_finds_index(sources->pictures) : NULL;
  g_autoptr(GHashTable) by_key =
    sources != NULL ? g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) : NULL;

  for (guint i = 0; sources != NULL && i < sources->pictures->len; i++) {
    GraftFind *source = sources->pictures->pdata[i];
    g_hash_table_insert(by_key, graft_path_key(source->picture->path), source);
  }
  for (guint i = 0; i < images->pictures->len; i++) {
    GraftFind *target = images->pictures->pdata[i];

    if (!pair_by_row(target, by_key) && sources != NULL)
      pair_by_name(target, by_name, targets);
    if (target->picture->n_references == 0)
      add_source(target, graft_find_label(target, labels, GRAFT_SOURCE_LABEL));
    if (target->picture->n_references == 0 && target->unpaired == NULL)
      target->unpaired = _("No source picture has its name");
  }
  if (sources != NULL)
    report_unused(images, sources, dataset);
}

void
graft_survey_pair_more(GraftSurvey *images, GraftSurvey *sources, int earlier,
                       GraftDataset *dataset)
{
  g_autoptr(GHashTable) targets = graft_finds_index(images->pictures);
  g_autoptr(GHashTable) by_name = graft_finds_index(sources->pictures);

  for (guint i = 0; i < images->pictures->len; i++) {
    GraftFind *target = images->pictures->pdata[i];
    int before = target->picture->n_references;

    if (target->unpaired == NULL)
      pair_by_name(target, by_name, targets);
    /* Instructions refer to sources by their places, so none may move up. */
    if (target->picture->n_references > before && before < earlier)
      target->unpaired = _("It has a source in a later folder, but none in an earlier one");
  }
  report_unused(images, sources, dataset);
}
