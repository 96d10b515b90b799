#include "runs/manifest.h"

#include "base/file.h"
#include "io/json.h"

#define VERSION 1
#define MAX_BYTES (2048 * GRAFT_MIB)
#define MAX_NAMED 3
#define HEX "%016" G_GINT64_MODIFIER "x"

static json_t *
hex(guint64 number)
{
  return json_sprintf(HEX, number);
}

/* All but the image and its caption. */
static guint64
digest_settings(const GraftItem *item)
{
  GraftImageFile bare = *item->image;
  GraftItem rest = *item;

  bare.digest = (GraftDigest){0};
  bare.own_caption = "";
  rest.image = &bare;

  gsize each = graft_size_bytes(item->buckets[0]);
  char sizes[sizeof item->buckets];

  for (int b = 0; b < item->n_buckets; b++)
    memcpy(sizes + b * each, &item->buckets[b], each);

  GraftDigest digest = graft_digest(sizes, item->n_buckets * each);
  return graft_item_digest(
           &rest, graft_digest_add_text(digest, item->trigger != NULL ? item->trigger : ""))
    .low;
}

/* Those that are generated follow from options, which are compared apart. */
static guint64
digest_regularisation(const GraftCollection *regularisation)
{
  GraftDigest digest = {0};

  for (guint i = 0;
       regularisation != NULL && i < regularisation->items->len - regularisation->generated->len;
       i++)
    digest = graft_item_digest(regularisation->items->pdata[i], digest);
  return digest.low;
}

static json_t *
describe(const GraftItem *item)
{
  g_autofree char *caption = g_strjoinv("\n", item->lines);

  return json_pack("{s:o, s:o, s:o, s:o}", "path", graft_json_string(item->image->path), "id",
                   hex(item->image->digest.low), "caption", graft_json_string(caption), "settings",
                   hex(digest_settings(item)));
}

gboolean
graft_manifest_write(const char *folder, int step, const GraftCollection *collection,
                     const GraftCollection *regularisation, GraftValidationId validation_id,
                     const GraftImageLosses *image_losses, GError **error)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_MANIFEST, NULL);
  g_autoptr(GString) text = g_string_new(NULL);

  /* An image a line, so that no tree of them all is built. */
  g_string_printf(text,
                  "{\"version\": %d, \"step\": %d, \"class_pictures\": \"" HEX
                  "\", \"validation\": \"" HEX "\", \"validated_since\": %d, \"pictures\": [",
                  VERSION, step, digest_regularisation(regularisation), validation_id.digest,
                  validation_id.since);
  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    GraftImageLoss loss = graft_image_losses_get(image_losses, item->image->digest.low);
    g_autoptr(json_t) entry = describe(item);

    json_object_update_new(entry, json_pack("{s:b, s:i, s:o, s:b}", "held_out", item->held_out,
                                            "seen", (int) loss.seen, "relative_loss",
                                            graft_json_number((float) loss.relative_loss),
                                            "stands_out", loss.stands_out));

    g_autofree char *line = graft_json_to_text(entry);
    g_string_append_printf(text, "%s\n%s", i > 0 ? "," : "", line);
  }
  g_string_append(text, "\n]}\n");
  return graft_file_write(path, text->str, text->len, error);
}

/* NULL if it is missing or damaged. */
static json_t *
read_manifest(const char *folder)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_MANIFEST, NULL);
  g_autoptr(GBytes) content = graft_file_read(path, MAX_BYTES, NULL);

  return content != NULL
           ? json_loadb(g_bytes_get_data(content, NULL), g_bytes_get_size(content), 0, NULL)
           : NULL;
}

static guint64
read_digest(const json_t *manifest, const char *key)
{
  const char *text = graft_json_get_string(manifest, key);
  return text != NULL ? g_ascii_strtoull(text, NULL, 16) : 0;
}

GraftValidationId
graft_manifest_read_validation(const char *folder)
{
  g_autoptr(json_t) manifest = read_manifest(folder);
  return (GraftValidationId){
    read_digest(manifest, "validation"),
    (int) json_integer_value(json_object_get(manifest, "validated_since"))};
}

/* Only those that have all of their texts. */
static json_t *
list_entries(const json_t *manifest)
{
  json_t *entries = json_array(), *entry;
  const char *text;
  gsize i;

  json_array_foreach (json_object_get(manifest, "pictures"), i, entry)
    if (json_unpack(entry, "{s:s, s:s, s:s, s:s}", "path", &text, "id", &text, "caption", &text,
                    "settings", &text) == 0)
      json_array_append(entries, entry);
  return entries;
}

typedef enum { ADDED, REMOVED, EDITED, RECAPTIONED, RECONFIGURED, N_CHANGES } Change;

typedef struct {
  guint counts[N_CHANGES];
  GString *names[N_CHANGES];
} Changes;

static void
note(Changes *changes, Change change, const json_t *entry)
{
  if (changes->counts[change]++ < MAX_NAMED)
    g_string_append_printf(changes->names[change], "%s“%s”",
                           changes->counts[change] > 1 ? ", " : "",
                           graft_json_get_string(entry, "path"));
  else if (changes->counts[change] == MAX_NAMED + 1)
    g_string_append(changes->names[change], ", …");
}

static gboolean
differs(const json_t *a, const json_t *b, const char *key)
{
  return !json_equal(json_object_get(a, key), json_object_get(b, key));
}

/* Takes out of both lists the entries that agree in @key, and notes how else they differ. */
static void
pair_off(json_t **before, json_t **now, const char *key, Changes *changes)
{
  g_autoptr(GHashTable) waiting =
    g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify) g_queue_free);
  g_autoptr(GHashTable) paired = g_hash_table_new(NULL, NULL);
  g_autoptr(json_t) old = g_steal_pointer(before), fresh = g_steal_pointer(now);
  json_t *entry;
  gsize i;

  *before = json_array();
  *now = json_array();
  json_array_foreach (old, i, entry) {
    const char *value = graft_json_get_string(entry, key);

    if (!g_hash_table_contains(waiting, value))
      g_hash_table_insert(waiting, (gpointer) value, g_queue_new());
    g_queue_push_tail(g_hash_table_lookup(waiting, value), entry);
  }
  json_array_foreach (fresh, i, entry) {
    GQueue *queue = g_hash_table_lookup(waiting, graft_json_get_string(entry, key));
    json_t *other = queue != NULL ? g_queue_pop_head(queue) : NULL;

    if (other == NULL) {
      json_array_append(*now, entry);
      continue;
    }
    g_hash_table_add(paired, other);
    if (differs(entry, other, "id"))
      note(changes, EDITED, entry);
    if (differs(entry, other, "caption"))
      note(changes, RECAPTIONED, entry);
    if (differs(entry, other, "settings"))
      note(changes, RECONFIGURED, entry);
  }
  json_array_foreach (old, i, entry)
    if (!g_hash_table_contains(paired, entry))
      json_array_append(*before, entry);
}

/* Notes the folders in front of what both paths end with. */
static void
note_move(GHashTable *moves, const char *from, const char *to)
{
  gsize old = strlen(from), fresh = strlen(to), shared = 0;

  for (gsize n = 1; n <= MIN(old, fresh) && from[old - n] == to[fresh - n]; n++)
    shared = from[old - n] == '/' ? n : shared;
  if (shared > 0)
    g_hash_table_insert(moves, g_strndup(from, old - shared), g_strndup(to, fresh - shared));
}

/* Where folders have gone, as the images in them tell. One that still has any has stayed. */
static GHashTable *
find_moves(const json_t *before, const json_t *now)
{
  g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
  g_autoptr(GHashTable) by_id = g_hash_table_new(g_str_hash, g_str_equal);
  GHashTable *moves = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  json_t *entry;
  gsize i;

  json_array_foreach (now, i, entry) {
    const char *id = graft_json_get_string(entry, "id");
    gpointer path = (gpointer) graft_json_get_string(entry, "path");

    g_hash_table_add(paths, path);
    g_hash_table_insert(by_id, (gpointer) id, g_hash_table_contains(by_id, id) ? NULL : path);
  }
  json_array_foreach (before, i, entry) {
    const char *path = graft_json_get_string(entry, "path");
    const char *to = g_hash_table_lookup(by_id, graft_json_get_string(entry, "id"));

    if (to != NULL && !g_hash_table_contains(paths, path))
      note_move(moves, path, to);
  }
  json_array_foreach (before, i, entry) {
    g_autofree char *path = g_strdup(graft_json_get_string(entry, "path"));
    gboolean has_stayed = g_hash_table_contains(paths, path);

    for (char *slash; has_stayed && (slash = strrchr(path, '/')) != NULL;) {
      *slash = '\0';
      g_hash_table_remove(moves, path);
    }
  }
  return moves;
}

/* In a project that was moved or copied, an image is missed where it would be now. */
static void
follow_moves(const json_t *before, const json_t *now)
{
  g_autoptr(GHashTable) moves = find_moves(before, now);
  json_t *entry;
  gsize i;

  json_array_foreach (before, i, entry) {
    const char *path = graft_json_get_string(entry, "path"), *to = NULL;
    g_autofree char *folder = g_strdup(path);

    for (char *slash; to == NULL && (slash = strrchr(folder, '/')) != NULL;) {
      *slash = '\0';
      to = g_hash_table_lookup(moves, folder);
    }
    if (to != NULL)
      json_object_set_new(entry, "path", json_sprintf("%s%s", to, path + strlen(folder)));
  }
}

/* By path, and what is left by content, so that a folder that has only moved is no change. */
void
graft_manifest_compare(const char *folder, const GraftCollection *collection,
                       const GraftCollection *regularisation, GPtrArray *notices)
{
  const char *titles[N_CHANGES] = {
    [ADDED] = _("Images added since the checkpoint"),
    [REMOVED] = _("Images removed since the checkpoint"),
    [EDITED] = _("Images changed since the checkpoint"),
    [RECAPTIONED] = _("Captions changed since the checkpoint"),
    [RECONFIGURED] =
      _("Images with another crop, trim, mask, reference image, trigger word, bucket, weight or "
        "number of repeats"),
  };
  g_autoptr(json_t) manifest = read_manifest(folder), before = list_entries(manifest),
                    now = json_array();
  Changes changes = {0};
  json_t *entry;
  gsize i;

  if (json_array_size(before) == 0)
    return;
  if (read_digest(manifest, "class_pictures") != digest_regularisation(regularisation))
    graft_add_message(notices, _("The regularisation images have changed since the checkpoint."));
  for (Change change = 0; change < N_CHANGES; change++)
    changes.names[change] = g_string_new(NULL);
  for (i = 0; i < collection->items->len; i++)
    json_array_append_new(now, describe(collection->items->pdata[i]));
  follow_moves(before, now);
  pair_off(&before, &now, "path", &changes);
  pair_off(&before, &now, "id", &changes);
  json_array_foreach (now, i, entry)
    note(&changes, ADDED, entry);
  json_array_foreach (before, i, entry)
    note(&changes, REMOVED, entry);

  for (Change change = 0; change < N_CHANGES; change++) {
    g_autofree char *names = g_string_free(changes.names[change], FALSE);

    if (changes.counts[change] > 0)
      graft_add_message(notices, "%s: %u (%s).", titles[change], changes.counts[change], names);
  }
}

static void
entry_free(gpointer data)
{
  GraftManifestEntry *ranked = data;

  g_free(ranked->path);
  g_free(ranked->caption);
  g_free(ranked);
}

static int
compare_losses(const void *a, const void *b)
{
  double first = (*(GraftManifestEntry *const *) a)->loss.relative_loss,
         second = (*(GraftManifestEntry *const *) b)->loss.relative_loss;
  return (first < second) - (first > second);
}

GPtrArray *
graft_manifest_read_losses(const char *folder)
{
  g_autoptr(json_t) manifest = read_manifest(folder), entries = list_entries(manifest);
  GPtrArray *ranking = g_ptr_array_new_with_free_func(entry_free);
  json_t *entry;
  gsize i;

  json_array_foreach (entries, i, entry) {
    GraftManifestEntry ranked = {0};
    int seen = 0;

    if (json_unpack(entry, "{s:i, s:F, s:b}", "seen", &seen, "relative_loss",
                    &ranked.loss.relative_loss, "stands_out", &ranked.loss.stands_out) != 0)
      continue;
    ranked.id = read_digest(entry, "id");
    ranked.loss.seen = (guint) seen;
    ranked.path = g_strdup(graft_json_get_string(entry, "path"));
    ranked.caption = g_strdup(graft_json_get_string(entry, "caption"));
    g_ptr_array_add(ranking, g_memdup2(&ranked, sizeof ranked));
  }
  g_ptr_array_sort(ranking, compare_losses);
  return ranking;
}
