/* The edits of a dataset store, with one undo history for captions, curation and masks. */
#include "job/dataset-store.h"

#include "dataset/caption.h"

typedef enum { CAPTION, CURATION, MASK } Kind;

/* Only the member of the change's kind is set. */
typedef struct {
  GraftCaption caption;
  GraftCuration curation;
  GraftMaskVersion *mask;
} State;

/* It names its image by the path, since the folder may be read again. */
typedef struct {
  guint edit;
  Kind kind;
  char *path;
  State before, after;
} Change;

static void
change_free(gpointer data)
{
  Change *change = data;

  g_free(change->path);
  graft_caption_clear(&change->before.caption);
  graft_caption_clear(&change->after.caption);
  graft_mask_version_unref(change->before.mask);
  graft_mask_version_unref(change->after.mask);
  g_free(change);
}

void
graft_dataset_store_forget_edits(GraftDatasetStore *dataset)
{
  g_clear_pointer(&dataset->done, g_ptr_array_unref);
  g_clear_pointer(&dataset->undone, g_ptr_array_unref);
  dataset->done = g_ptr_array_new_with_free_func(change_free);
  dataset->undone = g_ptr_array_new_with_free_func(change_free);
}

guint
graft_dataset_store_new_edit(GraftDatasetStore *dataset)
{
  return ++dataset->last_edit;
}

static void
set_text(GraftDatasetItem *item, const char *text)
{
  g_free(item->caption.text);
  item->caption.text = g_strdup(text);
}

/* Images such as a.jpg and a.png have one caption file, so a change to it is one to both. */
static void
show_caption(const GraftDatasetStore *dataset, GraftDatasetItem *item, const char *text)
{
  const GPtrArray *sharing = g_hash_table_lookup(dataset->by_caption_file, item->caption.file);

  set_text(item, text);
  for (guint i = 0; sharing != NULL && i < sharing->len; i++)
    set_text(sharing->pdata[i], text);
}

/* Returns FALSE if @item is no longer as @from says. For a mask, only saving can tell that. */
static gboolean
apply(GraftDatasetStore *dataset, GraftDatasetItem *item, Kind kind, const State *from,
      const State *to)
{
  switch (kind) {
  case CAPTION:
    if (g_strcmp0(item->caption.text, from->caption.text) != 0)
      return FALSE;
    graft_dataset_store_save_caption(dataset, &from->caption, to->caption.text);
    show_caption(dataset, item, to->caption.text);
    return TRUE;
  case CURATION:
    if (!graft_dataset_item_is_usable(item) ||
        !graft_curation_equal(item->curation, from->curation))
      return FALSE;
    item->curation = to->curation;
    graft_dataset_store_save_curation(dataset, item);
    return TRUE;
  case MASK:
    if (!graft_dataset_item_takes_mask(item))
      return FALSE;
    graft_mask_version_unref(item->mask);
    item->mask = graft_mask_version_ref(to->mask);
    graft_dataset_store_save_mask(dataset, item, from->mask);
    return TRUE;
  }
  g_assert_not_reached();
}

/* Takes both states. */
static gboolean
record(GraftDatasetStore *dataset, guint edit, GraftDatasetItem *item, Kind kind, State before,
       State after)
{
  Change *change = g_new(Change, 1);

  *change = (Change){edit, kind, g_strdup(item->path), before, after};
  if (!apply(dataset, item, kind, &change->before, &change->after)) {
    change_free(change);
    return FALSE;
  }
  g_ptr_array_add(dataset->done, change);
  g_ptr_array_set_size(dataset->undone, 0);
  return TRUE;
}

gboolean
graft_dataset_store_set_caption(GraftDatasetStore *dataset, guint edit, GraftDatasetItem *item,
                                const char *text)
{
  g_autofree char *trimmed = g_strstrip(g_strdup(text));
  GraftCaption after = item->caption;

  after.text = trimmed;
  return item->caption.text != NULL && !g_str_equal(trimmed, item->caption.text) &&
         strlen(trimmed) < GRAFT_MAX_TEXT_BYTES &&
         record(dataset, edit, item, CAPTION,
                (State){.caption = graft_caption_copy(&item->caption)},
                (State){.caption = graft_caption_copy(&after)});
}

gboolean
graft_dataset_store_set_curation(GraftDatasetStore *dataset, guint edit, GraftDatasetItem *item,
                                 GraftCuration curation)
{
  if (curation.crop.width == item->size.width && curation.crop.height == item->size.height)
    curation.crop = (GraftRect){0};
  if (item->video != NULL && curation.trim.count == item->video->n_frames)
    curation.trim = (GraftTrim){0};
  return !graft_curation_equal(curation, item->curation) &&
         record(dataset, edit, item, CURATION, (State){.curation = item->curation},
                (State){.curation = curation});
}

gboolean
graft_dataset_store_set_mask(GraftDatasetStore *dataset, guint edit, GraftDatasetItem *item,
                             GraftMaskVersion *mask)
{
  return mask != item->mask &&
         record(dataset, edit, item, MASK, (State){.mask = graft_mask_version_ref(item->mask)},
                (State){.mask = graft_mask_version_ref(mask)});
}

guint
graft_dataset_store_exclude(GraftDatasetStore *dataset, const GPtrArray *items, gboolean excludes)
{
  guint edit = graft_dataset_store_new_edit(dataset), count = 0;

  GRAFT_FOR_EACH (GraftDatasetItem, item, items) {
    GraftCuration curation = item->curation;

    curation.is_excluded = excludes;
    count += graft_dataset_store_set_curation(dataset, edit, item, curation);
  }
  return count;
}

guint
graft_dataset_store_rewrite(GraftDatasetStore *dataset, const GPtrArray *items,
                            GraftRewrite rewrite)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(dataset->options);
  g_autoptr(GHashTable) files = g_hash_table_new(g_str_hash, g_str_equal);
  guint edit = graft_dataset_store_new_edit(dataset), count = 0;

  GRAFT_FOR_EACH (GraftDatasetItem, item, items) {
    const char *before =
      item->caption.text != NULL && *item->caption.text != '\0'
        ? item->caption.text
        : graft_inherited_caption(dataset->options, concepts, item->folder, item->folder_caption);
    g_autofree char *after = graft_caption_rewrite(before != NULL ? before : "", rewrite);

    /* A caption that stays the same goes on inheriting. A shared file is rewritten once. */
    if (g_strcmp0(after, before) != 0 && g_hash_table_add(files, item->caption.file))
      count += graft_dataset_store_set_caption(dataset, edit, item, after);
  }
  return count;
}

/* Moves the changes of @edit from one list to the other, the last first, and applies each. Work in
 * the background adds to its edit over time, so those need not be adjacent. */
static GraftDatasetItem *
replay(GraftDatasetStore *dataset, guint edit, gboolean undoes)
{
  GPtrArray *from = undoes ? dataset->done : dataset->undone;
  g_autoptr(GHashTable) by_path = graft_dataset_store_index(dataset);
  GraftDatasetItem *changed = NULL;
  gsize count = 0;
  g_autofree Change **changes = (Change **) g_ptr_array_steal(from, &count);

  for (gsize i = 0; i < count; i++)
    if (changes[i]->edit != edit)
      g_ptr_array_add(from, changes[i]);
  for (gsize i = count; i-- > 0;) {
    Change *change = changes[i];
    GraftDatasetItem *item = g_hash_table_lookup(by_path, change->path);

    if (change->edit != edit)
      continue;
    if (item != NULL &&
        apply(dataset, item, change->kind, undoes ? &change->after : &change->before,
              undoes ? &change->before : &change->after)) {
      g_ptr_array_add(undoes ? dataset->undone : dataset->done, change);
      changed = item;
    } else {
      change_free(change);
    }
  }
  graft_dataset_store_changed(dataset);
  return changed;
}

static GraftDatasetItem *
replay_last(GraftDatasetStore *dataset, gboolean undoes)
{
  const GPtrArray *from = undoes ? dataset->done : dataset->undone;
  GraftDatasetItem *changed = NULL;

  while (changed == NULL && from->len > 0)
    changed = replay(dataset, ((const Change *) from->pdata[from->len - 1])->edit, undoes);
  return changed;
}

GraftDatasetItem *
graft_dataset_store_undo(GraftDatasetStore *dataset)
{
  return replay_last(dataset, TRUE);
}

GraftDatasetItem *
graft_dataset_store_redo(GraftDatasetStore *dataset)
{
  return replay_last(dataset, FALSE);
}

gboolean
graft_dataset_store_can_undo_edit(const GraftDatasetStore *dataset, guint edit)
{
  for (guint i = dataset->done->len; i-- > 0;)
    if (((const Change *) dataset->done->pdata[i])->edit == edit)
      return TRUE;
  return FALSE;
}

void
graft_dataset_store_undo_edit(GraftDatasetStore *dataset, guint edit)
{
  replay(dataset, edit, TRUE);
}
