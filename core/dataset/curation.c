#include "dataset/curation.h"

#include "base/array.h"
#include "base/file.h"
#include "io/json.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <stdlib.h>

#define VERSION 1
#define MAX_BYTES (64 * GRAFT_MIB)

static void
entry_clear(gpointer entry)
{
  g_free(((GraftCurationEntry *) entry)->name);
}

static GArray *
new_entries(void)
{
  GArray *entries = g_array_new(FALSE, FALSE, sizeof(GraftCurationEntry));

  g_array_set_clear_func(entries, entry_clear);
  return entries;
}

/* A list of @count whole numbers up to @most, of which the second half are sizes. It may be absent.
 */
static gboolean
read_extent(const json_t *list, gsize count, int most, int *numbers)
{
  for (gsize i = 0; list != NULL && i < count; i++) {
    const json_t *number = json_array_get(list, i);

    if (json_array_size(list) != count || !json_is_integer(number) ||
        json_integer_value(number) < (i >= count / 2) || json_integer_value(number) > most)
      return FALSE;
    numbers[i] = (int) json_integer_value(number);
  }
  return TRUE;
}

static gboolean
read_entry(json_t *object, GraftCurationEntry *entry)
{
  const char *id = NULL, *name = NULL;
  json_t *crop = NULL, *trim = NULL;
  int excluded = 0, sides[4] = {0}, frames[2] = {0};

  if (json_unpack(object, "{s:s, s:s, s?b, s?o, s?o !}", "id", &id, "name", &name, "excluded",
                  &excluded, "crop", &crop, "trim", &trim) != 0 ||
      !graft_digest_parse(id, &entry->id) || strchr(name, '/') != NULL ||
      !read_extent(crop, 4, GRAFT_MAX_SIDE, sides) || !read_extent(trim, 2, G_MAXINT / 2, frames))
    return FALSE;
  entry->name = g_strdup(name);
  entry->curation =
    (GraftCuration){excluded, {sides[0], sides[1], sides[2], sides[3]}, {frames[0], frames[1]}};
  return TRUE;
}

GArray *
graft_curation_parse(const char *text, const char *name, GError **error)
{
  g_autoptr(json_t) root = graft_json_parse(text, name, error);
  g_autoptr(GArray) entries = new_entries();
  json_int_t version = json_integer_value(json_object_get(root, "version"));
  json_t *images = json_object_get(root, "images"), *object;
  gsize i;

  if (root == NULL)
    return NULL;
  if (version > VERSION)
    return graft_refuse_null(error, _("“%s” is from a newer Graft. Update Graft to use it."), name);
  if (version != VERSION || !json_is_array(images))
    return graft_refuse_null(
      error, _("“%s” is not Graft’s list of exclusions and crops. Repair or remove it."), name);
  json_array_foreach (images, i, object) {
    GraftCurationEntry entry;

    if (!read_entry(object, &entry))
      return graft_refuse_null(error, _("Entry %zu of “%s” is damaged. Repair or remove it."),
                               i + 1, name);
    g_array_append_val(entries, entry);
  }
  return g_steal_pointer(&entries);
}

static char *
folder_file(const char *folder)
{
  return g_build_filename(folder, GRAFT_CURATION_FILE, NULL);
}

/* The same by way of any link to @folder. */
static char *
user_file(const char *folder)
{
  g_autofree char *real = realpath(folder, NULL);

  return g_build_filename(g_get_user_data_dir(), "graft", "datasets", real != NULL ? real : folder,
                          GRAFT_CURATION_FILE, NULL);
}

char *
graft_curation_find(const char *folder)
{
  g_autofree char *users = user_file(folder), *own = folder_file(folder);

  if (g_file_test(users, G_FILE_TEST_EXISTS))
    return g_steal_pointer(&users);
  return g_file_test(own, G_FILE_TEST_EXISTS) ? g_steal_pointer(&own) : NULL;
}

static GArray *
read_file(const char *path, GError **error)
{
  if (!g_file_test(path, G_FILE_TEST_EXISTS))
    return new_entries();

  g_autofree char *text = graft_file_read_text(path, MAX_BYTES, error);
  return text != NULL ? graft_curation_parse(text, path, error) : NULL;
}

static char *
key_of(const GraftCurationEntry *entry)
{
  return g_strconcat(graft_digest_hex(entry->id).text, entry->name, NULL);
}

static GHashTable *
index_entries(const GArray *entries)
{
  GHashTable *by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  GRAFT_FOR_ELEMENTS (GraftCurationEntry, entry, entries)
    g_hash_table_insert(by_key, key_of(entry), entry);
  return by_key;
}

static void
add_entry(GArray *entries, const GraftCurationEntry *like, GraftCuration curation)
{
  g_array_append_vals(entries, &(GraftCurationEntry){like->id, g_strdup(like->name), curation}, 1);
}

/* Adds those of @more whose keys are not in @dropped. */
static void
add_entries(GArray *entries, const GArray *more, GHashTable *dropped)
{
  GRAFT_FOR_ELEMENTS (const GraftCurationEntry, entry, more) {
    g_autofree char *key = key_of(entry);

    if (!g_hash_table_contains(dropped, key))
      add_entry(entries, entry, entry->curation);
  }
}

GArray *
graft_curation_read(const char *folder, GError **error)
{
  g_autofree char *users = user_file(folder), *own = folder_file(folder);
  g_autoptr(GArray) entries = read_file(users, error);
  g_autoptr(GArray) more = entries != NULL ? read_file(own, error) : NULL;

  if (more == NULL)
    return NULL;

  g_autoptr(GHashTable) overruled = index_entries(entries);
  add_entries(entries, more, overruled);
  return g_steal_pointer(&entries);
}

static json_t *
entry_to_json(const GraftCurationEntry *entry)
{
  GraftRect crop = entry->curation.crop;
  GraftTrim trim = entry->curation.trim;

  /* clang-format off */
  return json_pack("{s:s, s:s, s:o*, s:o*, s:o*}",
    "id", graft_digest_hex(entry->id).text,
    "name", entry->name,
    "excluded", entry->curation.is_excluded ? json_true() : NULL,
    "crop", crop.width > 0 ? json_pack("[iiii]", crop.left, crop.top, crop.width, crop.height) : NULL,
    "trim", trim.count > 0 ? json_pack("[ii]", trim.first, trim.count) : NULL);
  /* clang-format on */
}

/* An image a line, which suits version control. */
char *
graft_curation_format(const GArray *entries)
{
  GString *text = g_string_new(NULL);

  g_string_printf(text, "{\"version\": %d, \"images\": [", VERSION);
  for (guint i = 0; i < entries->len; i++) {
    g_autoptr(json_t) object = entry_to_json(&g_array_index(entries, GraftCurationEntry, i));
    g_autofree char *line = graft_json_to_text(object);

    g_string_append_printf(text, "%s\n%s", i > 0 ? "," : "", line);
  }
  return g_string_free(g_string_append(text, "\n]}\n"), FALSE);
}

static void
change_clear(gpointer change)
{
  g_free(((GraftCurationChange *) change)->path);
  g_free(((GraftCurationChange *) change)->origin);
}

GArray *
graft_curation_changes_new(void)
{
  GArray *changes = g_array_new(FALSE, FALSE, sizeof(GraftCurationChange));

  g_array_set_clear_func(changes, change_clear);
  return changes;
}

/* What is to happen to the file of one folder. */
typedef struct {
  GHashTable *dropped; /* by key_of() */
  GArray *added;
} Update;

static void
update_free(gpointer data)
{
  Update *update = data;

  g_hash_table_unref(update->dropped);
  g_array_unref(update->added);
  g_free(update);
}

/* Drops the entry of the image at @path, and with @is_kept adds a new one. */
static void
plan_update(GHashTable *updates, const GraftCurationChange *change, const char *path,
            gboolean is_kept)
{
  g_autofree char *folder = g_path_get_dirname(path), *name = g_path_get_basename(path);
  GraftCurationEntry entry = {change->id, g_utf8_make_valid(name, -1), change->curation};
  Update *update = g_hash_table_lookup(updates, folder);

  if (update == NULL) {
    update = g_new(Update, 1);
    *update = (Update){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), new_entries()};
    g_hash_table_insert(updates, g_steal_pointer(&folder), update);
  }
  g_hash_table_add(update->dropped, key_of(&entry));
  if (is_kept)
    g_array_append_val(update->added, entry);
  else
    entry_clear(&entry);
}

static int
compare_names(const void *a, const void *b)
{
  return strcmp(((const GraftCurationEntry *) a)->name, ((const GraftCurationEntry *) b)->name);
}

static gboolean
write_file(const char *path, GArray *entries, GError **error)
{
  if (entries->len == 0)
    return !g_file_test(path, G_FILE_TEST_EXISTS) || g_unlink(path) == 0 ||
           graft_fail_writing(path, error);
  g_array_sort(entries, compare_names);

  g_autofree char *text = graft_curation_format(entries);
  return graft_json_check_size(text, strlen(text), GRAFT_MAX_JSON_VALUES, path, error) &&
         graft_file_write(path, text, strlen(text), error);
}

/* What turns @before into @after. A plain entry overrules one that is gone. */
static GArray *
list_differences(const GArray *before, const GArray *after)
{
  g_autoptr(GHashTable) unseen = index_entries(before);
  GArray *differences = new_entries();
  GHashTableIter iter;

  GRAFT_FOR_ELEMENTS (const GraftCurationEntry, entry, after) {
    g_autofree char *key = key_of(entry);
    const GraftCurationEntry *old = g_hash_table_lookup(unseen, key);

    if (old == NULL || !graft_curation_equal(old->curation, entry->curation))
      add_entry(differences, entry, entry->curation);
    g_hash_table_remove(unseen, key);
  }
  g_hash_table_iter_init(&iter, unseen);
  for (gpointer gone; g_hash_table_iter_next(&iter, NULL, &gone);)
    add_entry(differences, gone, (GraftCuration){0});
  return differences;
}

/* Once a folder can be written to, it gets the entries of the user's file too. */
static gboolean
write_entries(const char *folder, GArray *entries, GError **error)
{
  g_autofree char *users = user_file(folder), *own = folder_file(folder);

  if (g_access(folder, W_OK) == 0 || (errno != EACCES && errno != EROFS && errno != EPERM)) {
    g_autoptr(GArray) none = new_entries();
    return write_file(own, entries, error) && write_file(users, none, error);
  }

  g_autoptr(GArray) fixed = read_file(own, error);
  if (fixed == NULL)
    return FALSE;

  g_autoptr(GArray) differences = list_differences(fixed, entries);
  g_autofree char *place = g_path_get_dirname(users);
  g_mkdir_with_parents(place, 0700);
  return write_file(users, differences, error);
}

static gboolean
apply_update(const char *folder, Update *update, GError **error)
{
  g_autoptr(GArray) before = graft_curation_read(folder, error);

  if (before == NULL)
    return FALSE;
  add_entries(update->added, before, update->dropped);
  return write_entries(folder, update->added, error);
}

/* An entry that moves is written to its new folder before it leaves the old one. */
gboolean
graft_curation_save(const GArray *changes, GError **error)
{
  for (int are_origins = 0; are_origins < 2; are_origins++) {
    g_autoptr(GHashTable) updates =
      g_hash_table_new_full(g_str_hash, g_str_equal, g_free, update_free);
    GHashTableIter iter;
    gpointer folder, update;

    for (guint i = 0; i < changes->len; i++) {
      const GraftCurationChange *change = &g_array_index(changes, GraftCurationChange, i);

      if (!are_origins)
        plan_update(updates, change, change->path,
                    change->is_kept || !graft_curation_is_plain(change->curation));
      else if (change->origin != NULL)
        plan_update(updates, change, change->origin, FALSE);
    }
    g_hash_table_iter_init(&iter, updates);
    while (g_hash_table_iter_next(&iter, &folder, &update))
      if (!apply_update(folder, update, error))
        return FALSE;
  }
  return TRUE;
}
