/* The episodes' states, actions, times and tasks, from their tables. */
#include "dataset/robot/private.h"
#include "io/parquet/parquet.h"

#include <math.h>

typedef struct {
  char *path;
  gint64 n_rows;
  GHashTable *columns; /* GraftColumn by name */
  GHashTable *starts;  /* each episode's first row + 1; NULL if the table is one episode's */
  const GraftColumn *times, *tasks; /* or NULL */
  GError *error;
} Table;

static void
table_clear(Table *table)
{
  g_free(table->path);
  g_clear_pointer(&table->columns, g_hash_table_unref);
  g_clear_pointer(&table->starts, g_hash_table_unref);
  g_clear_error(&table->error);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Table, table_clear)

static const GraftColumn *
load_column(Table *table, const GraftParquet *file, const char *name)
{
  GraftColumn *column = g_hash_table_lookup(table->columns, name);

  if (column == NULL && table->error == NULL &&
      (column = graft_parquet_read(file, name, &table->error)) != NULL)
    g_hash_table_insert(table->columns, g_strdup(name), column);
  return column;
}

static const GraftColumn *
load_if_there(Table *table, const GraftParquet *file, const char *name)
{
  return graft_parquet_has_column(file, name) ? load_column(table, file, name) : NULL;
}

/* GR00T's datasets keep the instruction's number in a column of their own. */
static const char *
name_task_column(const GraftLerobot *meta, const GraftParquet *file)
{
  const char *name;
  json_t *entry;

  if (graft_parquet_has_column(file, "task_index"))
    return "task_index";
  json_object_foreach (json_object_get(meta->info, "features"), name, entry)
    if (g_str_has_prefix(name, "annotation."))
      return name;
  return "";
}

static void
find_starts(Table *table, const GraftColumn *indices)
{
  table->starts = g_hash_table_new(NULL, NULL);
  for (gint64 row = table->n_rows - 1; indices != NULL && row >= 0; row--) {
    double index = graft_column_number(indices, row, 0);

    if (index >= 0 && index < G_MAXINT)
      g_hash_table_insert(table->starts, GINT_TO_POINTER((int) index), GSIZE_TO_POINTER(row + 1));
  }
}

static void
table_load(Table *table, const char *path, const GraftRobot *robot, const GraftLerobot *meta)
{
  table_clear(table);
  *table = (Table){
    g_strdup(path), 0,
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) graft_column_free),
    .starts = NULL};

  g_autoptr(GraftParquet) file = graft_parquet_open(path, &table->error);
  if (file == NULL)
    return;
  table->n_rows = graft_parquet_count_rows(file);
  for (int p = 0; p < robot->states.n_parts; p++)
    load_column(table, file, robot->states.parts[p].column);
  for (int p = 0; p < robot->actions.n_parts; p++)
    load_column(table, file, robot->actions.parts[p].column);
  table->times = load_if_there(table, file, "timestamp");
  table->tasks = load_if_there(table, file, name_task_column(meta, file));
  if (meta->shares_files)
    find_starts(table, load_column(table, file, "episode_index"));
}

static gboolean
find_rows(const Table *table, GraftEpisode *episode, GError **error)
{
  gint64 rows = table->n_rows;

  if (table->starts != NULL) {
    const GraftColumn *indices = g_hash_table_lookup(table->columns, "episode_index");

    episode->first_row = (gint64) GPOINTER_TO_SIZE(
                           g_hash_table_lookup(table->starts, GINT_TO_POINTER(episode->index))) -
                         1;
    for (rows = 0; graft_column_number(indices, episode->first_row + rows, 0) == episode->index;)
      rows++;
  }
  return rows == episode->length ||
         graft_refuse(error, _("It has %d steps of episode %d, where the metadata says %d"),
                      (int) rows, episode->index, episode->length);
}

static gboolean
read_signals(const Table *table, const GraftEpisode *episode, const GraftSignals *signals,
             float **values, GError **error)
{
  *values = g_new(float, (gsize) episode->length * signals->width);
  for (const GraftSignalPart *part = signals->parts; part < signals->parts + signals->n_parts;
       part++) {
    const GraftColumn *column = g_hash_table_lookup(table->columns, part->column);

    for (int step = 0; step < episode->length; step++) {
      guint width = graft_column_width(column, episode->first_row + step);

      if (width != (guint) part->column_width)
        return graft_refuse(error, _("At step %d of episode %d, “%s” has %u values and not %d"),
                            step, episode->index, part->column, width, part->column_width);
      for (int i = 0; i < part->count; i++) {
        double value = graft_column_number(column, episode->first_row + step, part->offset + i);

        if (!(fabs(value) < 1e30))
          return graft_refuse(error, _("At step %d of episode %d, “%s” is not a finite number"),
                              step, episode->index, part->column);
        (*values)[(gsize) step * signals->width + part->first + i] = (float) value;
      }
    }
  }
  return TRUE;
}

static gboolean
read_times_and_tasks(const Table *table, GraftEpisode *episode, double rate, GError **error)
{
  episode->times = g_new(double, episode->length);
  episode->tasks = g_new(int, episode->length);
  for (int step = 0; step < episode->length; step++) {
    gint64 row = episode->first_row + step;
    double task = table->tasks != NULL ? graft_column_number(table->tasks, row, 0) : -1;

    episode->tasks[step] = task >= 0 && task < G_MAXINT ? (int) task : -1;
    episode->times[step] =
      table->times != NULL ? graft_column_number(table->times, row, 0) : step / rate;
    if (!(episode->times[step] >= (step > 0 ? episode->times[step - 1] : 0)))
      return graft_refuse(error,
                          _("At step %d of episode %d, the time is missing or runs backwards"),
                          step, episode->index);
  }
  return TRUE;
}

static gboolean
read_episode(const Table *table, const GraftRobot *robot, GraftEpisode *episode, GError **error)
{
  gsize bytes = sizeof(float) * episode->length;

  if (!find_rows(table, episode, error) ||
      !read_signals(table, episode, &robot->states, &episode->states, error) ||
      !read_signals(table, episode, &robot->actions, &episode->actions, error) ||
      !read_times_and_tasks(table, episode, robot->rate, error))
    return FALSE;
  episode->digest = graft_digest(&episode->index, sizeof episode->index);
  episode->digest = graft_digest_add(episode->digest, episode->states, bytes * robot->states.width);
  episode->digest =
    graft_digest_add(episode->digest, episode->actions, bytes * robot->actions.width);
  return TRUE;
}

gboolean
graft_robot_read_tables(GraftRobot *robot, const GraftLerobot *meta, GraftDataset *dataset,
                        const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) listed = g_steal_pointer(&robot->episodes);
  g_auto(Table) table = {0};

  robot->episodes = g_ptr_array_new_with_free_func((GDestroyNotify) graft_episode_free);
  for (guint i = 0; i < listed->len; i++) {
    GraftEpisode *episode = listed->pdata[i];
    g_autoptr(GError) fault = NULL;

    if (g_strcmp0(table.path, episode->table) != 0) {
      if (!graft_progress_report(progress, GRAFT_PHASE_SCANNING, i, listed->len, NULL, error))
        return FALSE;
      table_load(&table, episode->table, robot, meta);
      if (table.error != NULL)
        graft_dataset_skip(dataset, table.path, table.error->message, TRUE);
    }
    if (table.error == NULL && read_episode(&table, robot, episode, &fault))
      g_ptr_array_add(robot->episodes, g_steal_pointer(&listed->pdata[i]));
    else if (fault != NULL)
      graft_dataset_skip(dataset, table.path, fault->message, TRUE);
  }
  return TRUE;
}
