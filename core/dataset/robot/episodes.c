/* The lists of episodes and of tasks: JSON lines in version 2, and Parquet in version 3. */
#include "base/file.h"
#include "dataset/caption.h"
#include "dataset/robot/private.h"
#include "io/parquet/parquet.h"

#define MAX_LIST_BYTES (1024 * GRAFT_MIB)
#define MAX_EPISODES 1000000

static gboolean
is_count(double number)
{
  return number >= 0 && number < G_MAXINT && number == (int) number;
}

/* Python's format strings, as far as LeRobot uses them: {video_key} and {file_index:03d}. */
static char *
fill_path(const GraftLerobot *meta, const char *key, const json_t *values, GError **error)
{
  const char *pattern = graft_json_get_string(meta->info, key);
  g_autoptr(GString) name = g_string_new(NULL);

  for (const char *at = pattern; at != NULL && *at != '\0' && name->len < 4096; at++) {
    if (*at != '{') {
      g_string_append_c(name, *at);
      continue;
    }

    gsize length = strcspn(++at, ":}");
    const json_t *value = json_object_getn(values, at, length);
    guint64 digits = at[length] == ':' ? g_ascii_strtoull(at + length + 1, NULL, 10) : 0;

    if (value == NULL || (at = strchr(at, '}')) == NULL) {
      pattern = NULL;
      break;
    }
    if (json_is_string(value))
      g_string_append(name, json_string_value(value));
    else
      g_string_append_printf(name, "%0*d", (int) MIN(digits, 20), (int) json_integer_value(value));
  }
  if (pattern == NULL || g_regex_match_simple("^/|(^|/)\\.\\.(/|$)", name->str, G_REGEX_RAW, 0))
    return graft_refuse_null(error, _("“%s” has no usable “%s”. Restore the file."),
                             meta->info_path, key);
  return g_build_filename(meta->folder, name->str, NULL);
}

/* Of the table, with NULL for @camera. */
static char *
locate(const GraftLerobot *meta, const GraftEpisode *episode, const char *camera, int chunk,
       int file, GError **error)
{
  g_autoptr(json_t) values =
    json_pack("{s:i, s:i, s:i, s:i, s:s*}", "episode_index", episode->index, "episode_chunk", chunk,
              "chunk_index", chunk, "file_index", file, "video_key", camera);

  return fill_path(meta, camera != NULL ? "video_path" : "data_path", values, error);
}

static gboolean
has_video(const GraftLerobot *meta, const char *camera)
{
  return graft_lerobot_find(meta, camera)->kind == GRAFT_FEATURE_VIDEO;
}

static GraftEpisode *
add_episode(GraftRobot *robot, double index, double length)
{
  if (!is_count(index) || !is_count(length) || robot->episodes->len == MAX_EPISODES)
    return NULL;

  GraftEpisode *episode =
    g_memdup2(&(GraftEpisode){(int) index, (int) length, .table = NULL}, sizeof *episode);
  g_ptr_array_add(robot->episodes, episode);
  return episode;
}

static gboolean
refuse_line(const char *path, int line, GError **error)
{
  return graft_refuse(error, _("Line %d of “%s” is damaged. Restore the file."), line, path);
}

/* Each line's object has the integer @key, and its own number under "line". */
static json_t *
read_lines(const char *path, const char *key, GError **error)
{
  g_autofree char *text = graft_file_read_text(path, MAX_LIST_BYTES, error);
  g_autoptr(json_t) entries = json_array();
  char *rest = text;
  int number = 0;

  for (char *line; (line = strsep(&rest, "\n")) != NULL;) {
    number++;
    if (*g_strstrip(line) == '\0')
      continue;

    g_autoptr(json_t) entry = graft_json_parse(line, path, NULL);
    json_t *index = json_object_get(entry, key);

    if (!json_is_number(index) || !is_count(json_number_value(index)) ||
        json_array_size(entries) == MAX_EPISODES) {
      refuse_line(path, number, error);
      return NULL;
    }
    json_array_append_new(entries, json_pack("{s:O, s:O*, s:O*, s:i}", key, index, "length",
                                             json_object_get(entry, "length"), "task",
                                             json_object_get(entry, "task"), "line", number));
  }
  return text != NULL ? g_steal_pointer(&entries) : NULL;
}

static double
number_of(const json_t *entry, const char *key)
{
  const json_t *value = json_object_get(entry, key);
  return json_is_number(value) ? json_number_value(value) : -1;
}

static gboolean
list_from_lines(GraftRobot *robot, const GraftLerobot *meta, GError **error)
{
  g_autofree char *path = g_build_filename(meta->folder, "meta", "episodes.jsonl", NULL);
  g_autoptr(json_t) entries = read_lines(path, "episode_index", error);
  double size = number_of(meta->info, "chunks_size");
  json_t *entry;
  gsize i;

  json_array_foreach (entries, i, entry) {
    GraftEpisode *episode =
      add_episode(robot, number_of(entry, "episode_index"), number_of(entry, "length"));

    if (episode == NULL)
      return refuse_line(path, (int) number_of(entry, "line"), error);

    int chunk = (int) (episode->index / (size >= 1 ? size : 1000));
    if ((episode->table = locate(meta, episode, NULL, chunk, 0, error)) == NULL)
      return FALSE;
    for (int c = 0; robot->cameras[c] != NULL; c++)
      if (has_video(meta, robot->cameras[c]) &&
          (episode->videos[c].path = locate(meta, episode, robot->cameras[c], chunk, 0, error)) ==
            NULL)
        return FALSE;
  }
  return entries != NULL;
}

static gboolean
refuse_table(const char *path, const char *reason, GError **error)
{
  return graft_refuse(error, _("“%s” cannot be read: %s. Restore the file."), path, reason);
}

static gboolean
read_column(GPtrArray *columns, const GraftParquet *table, const char *path, const char *camera,
            const char *name, GError **error)
{
  g_autofree char *whole = camera != NULL ? g_strjoin("/", "videos", camera, name, NULL) : NULL;
  g_autoptr(GError) cause = NULL;
  GraftColumn *column = graft_parquet_read(table, whole != NULL ? whole : name, &cause);

  if (column == NULL)
    return refuse_table(path, cause->message, error);
  g_ptr_array_add(columns, column);
  return TRUE;
}

static GraftParquet *
open_table(const char *path, GError **error)
{
  g_autoptr(GError) cause = NULL;
  GraftParquet *table = graft_parquet_open(path, &cause);

  if (table == NULL)
    refuse_table(path, cause->message, error);
  return table;
}

/* @columns has four for the episode and its table, and then three for each camera with videos. */
static gboolean
add_row(GraftRobot *robot, const GraftLerobot *meta, const char *path, const GPtrArray *columns,
        gint64 row, GError **error)
{
  double cells[4 + 3 * GRAFT_MAX_CAMERAS] = {0};
  const double *next = cells + 4;
  gboolean is_valid = TRUE;

  for (guint i = 0; i < columns->len; i++) {
    cells[i] = graft_column_number(columns->pdata[i], row, 0);
    is_valid &= cells[i] >= 0 && cells[i] < G_MAXINT;
  }

  GraftEpisode *episode = is_valid ? add_episode(robot, cells[0], cells[1]) : NULL;
  if (episode == NULL)
    return refuse_table(path, _("The table is damaged"), error);
  episode->table = locate(meta, episode, NULL, (int) cells[2], (int) cells[3], error);
  for (int c = 0; episode->table != NULL && robot->cameras[c] != NULL; c++) {
    if (!has_video(meta, robot->cameras[c]))
      continue;
    episode->videos[c] = (GraftCameraVideo){
      locate(meta, episode, robot->cameras[c], (int) next[0], (int) next[1], error), next[2],
      .video = NULL};
    if (episode->videos[c].path == NULL)
      return FALSE;
    next += 3;
  }
  return episode->table != NULL;
}

static gboolean
list_from_table(GraftRobot *robot, const GraftLerobot *meta, const char *path, GError **error)
{
  static const char *const own[] = {"episode_index", "length", "data/chunk_index",
                                    "data/file_index"};
  static const char *const per_camera[] = {"chunk_index", "file_index", "from_timestamp"};
  g_autoptr(GraftParquet) table = open_table(path, error);
  g_autoptr(GPtrArray) columns = g_ptr_array_new_with_free_func((GDestroyNotify) graft_column_free);
  gboolean ok = table != NULL;

  for (gsize i = 0; ok && i < G_N_ELEMENTS(own); i++)
    ok = read_column(columns, table, path, NULL, own[i], error);
  for (char **camera = robot->cameras; *camera != NULL; camera++)
    for (gsize i = 0; ok && has_video(meta, *camera) && i < G_N_ELEMENTS(per_camera); i++)
      ok = read_column(columns, table, path, *camera, per_camera[i], error);
  for (gint64 row = 0; ok && row < graft_parquet_count_rows(table); row++)
    ok = add_row(robot, meta, path, columns, row, error);
  return ok;
}

/* meta/episodes/chunk-000/file-000.parquet and so on. */
static gboolean
list_from_tables(GraftRobot *robot, const GraftLerobot *meta, const char *folder, int depth,
                 GError **error)
{
  g_autoptr(GPtrArray) names = graft_folder_list(folder, error);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    const char *name = names->pdata[i];
    g_autofree char *path = g_build_filename(folder, name, NULL);

    if (name[0] == '.')
      continue;
    if (g_str_has_suffix(name, ".parquet") && !list_from_table(robot, meta, path, error))
      return FALSE;
    if (depth == 0 && g_file_test(path, G_FILE_TEST_IS_DIR) &&
        !list_from_tables(robot, meta, path, depth + 1, error))
      return FALSE;
  }
  return names != NULL;
}

static int
compare_episodes(const void *a, const void *b)
{
  return (*(GraftEpisode *const *) a)->index - (*(GraftEpisode *const *) b)->index;
}

gboolean
graft_robot_list_episodes(GraftRobot *robot, const GraftLerobot *meta, GError **error)
{
  g_autofree char *folder = g_build_filename(meta->folder, "meta", "episodes", NULL);

  if (meta->shares_files ? !list_from_tables(robot, meta, folder, 0, error)
                         : !list_from_lines(robot, meta, error))
    return FALSE;
  g_ptr_array_sort(robot->episodes, compare_episodes);
  for (guint i = 1; i < robot->episodes->len; i++)
    if (compare_episodes(robot->episodes->pdata + i - 1, robot->episodes->pdata + i) == 0)
      return graft_refuse(error, _("The metadata of “%s” lists episode %d twice. Remove one."),
                          meta->folder, ((GraftEpisode *) robot->episodes->pdata[i])->index);
  return robot->episodes->len > 0 ||
         graft_refuse(error, _("“%s” has no episodes. Record some, or choose another dataset."),
                      meta->folder);
}

void
graft_episode_free(GraftEpisode *episode)
{
  if (episode == NULL) /* it has moved to another list */
    return;
  for (int c = 0; c < GRAFT_MAX_CAMERAS; c++)
    g_free(episode->videos[c].path);
  g_free(episode->table);
  g_free(episode->states);
  g_free(episode->actions);
  g_free(episode->times);
  g_free(episode->tasks);
  g_free(episode);
}

static void
add_task(GHashTable *tasks, double index, const char *text, gsize size)
{
  g_hash_table_insert(
    tasks, GINT_TO_POINTER((int) index),
    g_strstrip(g_utf8_make_valid(size > 0 ? text : "", (gssize) MIN(size, GRAFT_MAX_TEXT_BYTES))));
}

static gboolean
read_task_lines(GHashTable *tasks, const char *path, GError **error)
{
  g_autoptr(json_t) entries = read_lines(path, "task_index", error);
  json_t *entry;
  gsize i;

  json_array_foreach (entries, i, entry) {
    const json_t *text = json_object_get(entry, "task");

    add_task(tasks, number_of(entry, "task_index"), json_string_value(text),
             json_string_length(text));
  }
  return entries != NULL;
}

/* The texts are the index of a pandas table, which may have no name. */
static gboolean
read_task_table(GHashTable *tasks, const char *path, GError **error)
{
  g_autoptr(GraftParquet) table = open_table(path, error);
  g_autoptr(GPtrArray) columns = g_ptr_array_new_with_free_func((GDestroyNotify) graft_column_free);

  if (table == NULL || !read_column(columns, table, path, NULL, "task_index", error) ||
      !read_column(columns, table, path, NULL,
                   graft_parquet_has_column(table, "task") ? "task" : "__index_level_0__", error))
    return FALSE;
  for (gint64 row = 0; row < graft_parquet_count_rows(table); row++) {
    double index = graft_column_number(columns->pdata[0], row, 0);
    GBytes *text = graft_column_text(columns->pdata[1], row, 0);

    if (!is_count(index) || text == NULL || row == MAX_EPISODES)
      return refuse_table(path, _("The table is damaged"), error);
    add_task(tasks, index, g_bytes_get_data(text, NULL), g_bytes_get_size(text));
  }
  return TRUE;
}

GHashTable *
graft_lerobot_read_tasks(const GraftLerobot *meta, GError **error)
{
  g_autoptr(GHashTable) tasks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  g_autofree char *path = g_build_filename(
    meta->folder, "meta", meta->shares_files ? "tasks.parquet" : "tasks.jsonl", NULL);

  return (meta->shares_files ? read_task_table : read_task_lines)(tasks, path, error)
           ? g_steal_pointer(&tasks)
           : NULL;
}
