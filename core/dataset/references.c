/* Matches the images of an edit with those that they are made from. */
#include "base/file.h"
#include "dataset/listing.h"

static void
add_reference(GraftListedFile *target, const char *path)
{
  GraftImageFile *image = target->image;

  if (image->n_references == GRAFT_MAX_REFERENCES)
    target->unpaired = _("It has too many source pictures");
  else
    image->references[image->n_references++] = graft_image_file_new(path);
}

static void
add_source(GraftListedFile *target, GraftListedFile *source)
{
  if (source == NULL)
    return;
  source->serves = TRUE;
  add_reference(target, source->image->path);
}

/* STEM alone, or STEM_0, STEM_1 and so on. People also count from 1. */
static void
pair_by_name(GraftListedFile *target, GHashTable *sources, GHashTable *targets)
{
  GraftListedFile *source = g_hash_table_lookup(sources, target->name);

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
pair_by_row(GraftListedFile *target, GHashTable *by_key)
{
  if (target->row == NULL)
    return FALSE;
  for (char **path = target->row->sources; *path != NULL; path++) {
    g_autofree char *key = graft_path_key(*path);
    GraftListedFile *source = by_key != NULL ? g_hash_table_lookup(by_key, key) : NULL;

    if (source != NULL)
      add_source(target, source);
    else if (by_key == NULL || path > target->row->sources)
      add_reference(target, *path);
    else
      return FALSE;
  }
  return target->image->n_references > 0;
}

static void
report_unused(const GraftListing *images, const GraftListing *sources, GraftDataset *dataset)
{
  g_autoptr(GHashTable) used = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < images->images->len; i++) {
    const GraftListedFile *target = images->images->pdata[i];

    for (int r = 0; target->unpaired == NULL && r < target->image->n_references; r++)
      g_hash_table_add(used, target->image->references[r]->path);
  }
  for (guint i = 0; i < sources->images->len; i++) {
    const char *path = ((GraftListedFile *) sources->images->pdata[i])->image->path;

    if (!g_hash_table_contains(used, path))
      graft_dataset_skip(dataset, path, _("No picture is made from it"), FALSE)->unused = TRUE;
  }
}

void
graft_listing_pair(GraftListing *images, GraftListing *sources, GraftDataset *dataset)
{
  g_autoptr(GHashTable) targets = graft_entries_index(images->images);
  g_autoptr(GHashTable) labels = graft_entries_index((sources != NULL ? sources : images)->labels);
  g_autoptr(GHashTable) by_name = sources != NULL ? graft_entries_index(sources->images) : NULL;
  g_autoptr(GHashTable) by_key =
    sources != NULL ? g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) : NULL;

  for (guint i = 0; sources != NULL && i < sources->images->len; i++) {
    GraftListedFile *source = sources->images->pdata[i];
    g_hash_table_insert(by_key, graft_path_key(source->image->path), source);
  }
  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *target = images->images->pdata[i];

    if (!pair_by_row(target, by_key) && sources != NULL)
      pair_by_name(target, by_name, targets);
    if (target->image->n_references == 0)
      add_source(target, graft_find_label(target, labels, GRAFT_SOURCE_LABEL));
    if (target->image->n_references == 0 && target->unpaired == NULL)
      target->unpaired = _("No source picture has its name");
  }
  if (sources != NULL)
    report_unused(images, sources, dataset);
}

void
graft_listing_pair_more(GraftListing *images, GraftListing *sources, int earlier,
                        GraftDataset *dataset)
{
  g_autoptr(GHashTable) targets = graft_entries_index(images->images);
  g_autoptr(GHashTable) by_name = graft_entries_index(sources->images);

  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *target = images->images->pdata[i];
    int before = target->image->n_references;

    if (target->unpaired == NULL)
      pair_by_name(target, by_name, targets);
    /* Instructions refer to sources by their places, so none may move up. */
    if (target->image->n_references > before && before < earlier)
      target->unpaired = _("It has a source in a later folder, but none in an earlier one");
  }
  report_unused(images, sources, dataset);
}
