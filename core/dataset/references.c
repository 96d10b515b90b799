/* Matches the images of an edit with those that they are made from. */
#include "base/file.h"
#include "dataset/listing.h"

static void
add_path(GraftListedFile *target, const char *path)
{
  GraftImageFile *image = target->image;

  if (image->n_references == GRAFT_MAX_REFERENCES)
    target->unpaired = _("It has too many reference images");
  else
    image->references[image->n_references++] = graft_image_file_new(path);
}

static void
add_listed(GraftListedFile *target, GraftListedFile *reference)
{
  if (reference == NULL)
    return;
  reference->is_auxiliary = TRUE;
  add_path(target, reference->image->path);
}

/* STEM alone, or STEM_0, STEM_1 and so on. People also count from 1. */
static void
pair_by_name(GraftListedFile *target, GHashTable *references, GHashTable *targets)
{
  GraftListedFile *reference = g_hash_table_lookup(references, target->name);

  add_listed(target, reference != NULL ? reference : g_hash_table_lookup(references, target->stem));
  for (int number = 0, next = 1; number <= 2 * GRAFT_MAX_REFERENCES; number++) {
    g_autofree char *plain = g_strdup_printf("%s_%d", target->stem, number);
    g_autofree char *padded = g_strdup_printf("%s_%04d", target->stem, number);
    const char *stem = g_hash_table_contains(references, plain) ? plain : padded;

    /* A file with another target's exact name belongs to that one. */
    reference = g_hash_table_contains(targets, stem) ? NULL : g_hash_table_lookup(references, stem);
    if (reference == NULL)
      continue;
    if (number > next) {
      target->unpaired = _("The numbers of its reference images have a gap");
      return;
    }
    add_listed(target, reference);
    next = number + 1;
  }
}

/* With a folder of references, @by_key, a row counts only if it points there. */
static gboolean
pair_by_row(GraftListedFile *target, GHashTable *by_key)
{
  if (target->row == NULL)
    return FALSE;
  for (char **path = target->row->references; *path != NULL; path++) {
    g_autofree char *key = graft_path_key(*path);
    GraftListedFile *reference = by_key != NULL ? g_hash_table_lookup(by_key, key) : NULL;

    if (reference != NULL)
      add_listed(target, reference);
    else if (by_key == NULL || path > target->row->references)
      add_path(target, *path);
    else
      return FALSE;
  }
  return target->image->n_references > 0;
}

static void
report_unused(const GraftListing *images, const GraftListing *references, GraftDataset *dataset)
{
  g_autoptr(GHashTable) used = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < images->images->len; i++) {
    const GraftListedFile *target = images->images->pdata[i];

    for (int r = 0; target->unpaired == NULL && r < target->image->n_references; r++)
      g_hash_table_add(used, target->image->references[r]->path);
  }
  for (guint i = 0; i < references->images->len; i++) {
    const char *path = ((GraftListedFile *) references->images->pdata[i])->image->path;

    if (!g_hash_table_contains(used, path))
      graft_dataset_skip(dataset, path, _("No training image has this reference’s name"), FALSE)
        ->unused = TRUE;
  }
}

void
graft_listing_add_references(GraftListing *images, GraftListing *references, GraftDataset *dataset)
{
  g_autoptr(GHashTable) targets = graft_listing_index(images->images);
  g_autoptr(GHashTable) labels =
    graft_listing_index((references != NULL ? references : images)->labels);
  g_autoptr(GHashTable) by_name =
    references != NULL ? graft_listing_index(references->images) : NULL;
  g_autoptr(GHashTable) by_key =
    references != NULL ? g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) : NULL;

  for (guint i = 0; references != NULL && i < references->images->len; i++) {
    GraftListedFile *reference = references->images->pdata[i];
    g_hash_table_insert(by_key, graft_path_key(reference->image->path), reference);
  }
  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *target = images->images->pdata[i];

    if (!pair_by_row(target, by_key) && references != NULL)
      pair_by_name(target, by_name, targets);
    if (target->image->n_references == 0)
      add_listed(target, graft_listed_file_label(target, labels, GRAFT_REFERENCE_LABEL));
    if (target->image->n_references == 0 && target->unpaired == NULL)
      target->unpaired = _("No reference image has its name");
  }
  if (references != NULL)
    report_unused(images, references, dataset);
}

void
graft_listing_add_more_references(GraftListing *images, GraftListing *references, int earlier,
                                  GraftDataset *dataset)
{
  g_autoptr(GHashTable) targets = graft_listing_index(images->images);
  g_autoptr(GHashTable) by_name = graft_listing_index(references->images);

  for (guint i = 0; i < images->images->len; i++) {
    GraftListedFile *target = images->images->pdata[i];
    int before = target->image->n_references;

    if (target->unpaired == NULL)
      pair_by_name(target, by_name, targets);
    /* Instructions refer to references by their positions, so none may move up. */
    if (target->image->n_references > before && before < earlier)
      target->unpaired =
        _("It has a reference image in a later folder, but none in an earlier one");
  }
  report_unused(images, references, dataset);
}
