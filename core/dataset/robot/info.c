/* meta/info.json: the version, the rate and the features. */
#include "base/file.h"
#include "dataset/robot/lerobot.h"

#define MAX_WIDTH 100000
#define BOOKKEEPING \
  "^(timestamp|index|(frame|episode|task|subtask)_index|next\\..*|annotation\\..*)$"

gboolean
graft_is_lerobot_folder(const char *folder)
{
  return graft_path_exists(folder, "meta/info.json");
}

static void
feature_free(gpointer data)
{
  GraftFeature *feature = data;

  g_free(feature->name);
  g_strfreev(feature->names);
  g_free(feature);
}

/* They come as a list, a list within a list, or lists under headings such as "motors". */
static void
collect_names(json_t *names, GStrvBuilder *all)
{
  const char *key;
  json_t *inner;
  gsize i;

  if (json_is_string(names))
    g_strv_builder_add(all, json_string_value(names));
  json_array_foreach (names, i, inner)
    collect_names(inner, all);
  json_object_foreach (names, key, inner) {
    if (json_is_integer(inner))
      g_strv_builder_add(all, key);
    collect_names(inner, all);
  }
}

static void
measure_numbers(GraftFeature *feature, const json_t *entry)
{
  g_autoptr(GStrvBuilder) names = g_strv_builder_new();
  const json_t *side;
  double width = 1;
  gsize i;

  json_array_foreach (json_object_get(entry, "shape"), i, side)
    width *= json_number_value(side);
  feature->width = width >= 1 && width <= MAX_WIDTH ? (int) width : 0;
  collect_names(json_object_get(entry, "names"), names);
  feature->names = g_strv_builder_end(names);
  if (g_strv_length(feature->names) != (guint) feature->width)
    g_clear_pointer(&feature->names, g_strfreev);
}

static gboolean
says_depth(const json_t *details)
{
  return json_is_true(json_object_get(details, "video.is_depth_map")) ||
         json_is_true(json_object_get(details, "is_depth_map"));
}

static void
add_feature(GraftLerobot *meta, const char *name, const json_t *entry)
{
  const char *type = graft_json_get_string(entry, "dtype");
  GraftFeature feature = {.is_depth = says_depth(json_object_get(entry, "info")) ||
                                      says_depth(json_object_get(entry, "video_info")) ||
                                      strstr(name, "depth") != NULL};

  if (type == NULL || g_regex_match_simple(BOOKKEEPING, name, 0, 0))
    return;
  if (g_str_equal(type, "video"))
    feature.kind = GRAFT_FEATURE_VIDEO;
  else if (g_str_equal(type, "image"))
    feature.kind = GRAFT_FEATURE_IMAGES;
  else if (g_regex_match_simple("^(float|double|u?int|bool|object)", type, 0, 0))
    measure_numbers(&feature, entry);
  if (feature.kind == GRAFT_FEATURE_NUMBERS && feature.width == 0) {
    g_strfreev(feature.names);
    return;
  }
  feature.name = g_strdup(name);
  g_ptr_array_add(meta->features, g_memdup2(&feature, sizeof feature));
}

GraftLerobot *
graft_lerobot_open(const char *folder, GError **error)
{
  g_autoptr(GraftLerobot) meta = g_new0(GraftLerobot, 1);
  g_autofree char *modality = g_build_filename(folder, "meta", "modality.json", NULL);
  const char *name;
  json_t *entry;

  meta->folder = g_strdup(folder);
  meta->info_path = g_build_filename(folder, "meta", "info.json", NULL);
  meta->features = g_ptr_array_new_with_free_func(feature_free);
  if ((meta->info = graft_json_read(meta->info_path, error)) == NULL ||
      (g_file_test(modality, G_FILE_TEST_EXISTS) &&
       (meta->modality = graft_json_read(modality, error)) == NULL))
    return NULL;
  meta->version = graft_json_get_string(meta->info, "codebase_version");
  if (meta->version == NULL || !g_regex_match_simple("^v?[23]\\.", meta->version, 0, 0))
    return graft_refuse_null(error,
                             _("“%s” is of LeRobot’s version “%.20s”, and Graft reads 2.0, 2.1 and "
                               "3.0. Convert the dataset with LeRobot’s scripts."),
                             meta->info_path, meta->version != NULL ? meta->version : "?");
  meta->shares_files = meta->version[meta->version[0] == 'v'] == '3';
  meta->rate = json_number_value(json_object_get(meta->info, "fps"));
  if (!(meta->rate >= 0.1 && meta->rate <= 10000))
    return graft_refuse_null(error, _("“%s” has no usable “%s”. Restore the file."),
                             meta->info_path, "fps");
  json_object_foreach (json_object_get(meta->info, "features"), name, entry)
    add_feature(meta, name, entry);
  return g_steal_pointer(&meta);
}

void
graft_lerobot_free(GraftLerobot *meta)
{
  g_free(meta->folder);
  g_free(meta->info_path);
  g_ptr_array_unref(meta->features);
  json_decref(meta->info);
  json_decref(meta->modality);
  g_free(meta);
}

const GraftFeature *
graft_lerobot_find(const GraftLerobot *meta, const char *name)
{
  for (guint i = 0; i < meta->features->len; i++)
    if (g_str_equal(((const GraftFeature *) meta->features->pdata[i])->name, name))
      return meta->features->pdata[i];
  return NULL;
}
