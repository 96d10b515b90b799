#include "runs/bench-log.h"

#include "base/file.h"
#include "io/json.h"

#define VERSION 1
#define LOG GRAFT_RUN_BENCH "/history.jsonl"
#define MAX_LINE GRAFT_MIB

void
graft_bench_record_clear(GraftBenchRecord *record)
{
  g_free(record->path);
  g_free(record->folder);
  g_free(record->prompt);
}

/* A run calls itself ".", so that its folder can move. */
gboolean
graft_bench_log_append(const char *folder, const GraftBenchRecord *record, GError **error)
{
  g_autofree char *log = g_build_filename(folder, LOG, NULL);
  g_autofree char *file = g_path_get_basename(record->path);
  g_autoptr(json_t) note = json_pack(
    "{s:i, s:s, s:o, s:i, s:f, s:o}", "version", VERSION, "file", file, "run",
    graft_json_string(g_strcmp0(record->folder, folder) == 0 ? "." : record->folder), "step",
    record->step, "strength", record->strength, "prompt", graft_json_string(record->prompt));
  g_autofree char *text = graft_json_to_text(note);
  g_autofree char *line = g_strconcat(text, "\n", NULL);

  return graft_file_append(log, line, error);
}

static void
add_line(GArray *records, const char *folder, const char *line)
{
  g_autoptr(json_t) note = strlen(line) < MAX_LINE ? json_loads(line, 0, NULL) : NULL;
  const char *file = NULL, *prompt = NULL, *run = graft_json_get_string(note, "run");
  GraftBenchRecord record = {0};
  int version = 0;

  if (json_unpack(note, "{s:i, s:s, s:i, s:F, s:s}", "version", &version, "file", &file, "step",
                  &record.step, "strength", &record.strength, "prompt", &prompt) != 0 ||
      version != VERSION || strchr(file, '/') != NULL)
    return;

  g_autofree char *path = g_strdup_printf("%s/" GRAFT_RUN_BENCH "/%s", folder, file);
  if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
    return;
  record.path = g_steal_pointer(&path);
  record.folder = g_strdup(g_strcmp0(run, ".") == 0 ? folder : run);
  record.prompt = g_strdup(prompt);
  g_array_append_val(records, record);
}

GArray *
graft_bench_log_read(const char *folder)
{
  g_autofree char *log = g_build_filename(folder, LOG, NULL);
  g_autofree char *text = graft_file_read_text(log, 64 * GRAFT_MIB, NULL);
  GArray *records = g_array_new(FALSE, FALSE, sizeof(GraftBenchRecord));

  g_array_set_clear_func(records, (GDestroyNotify) graft_bench_record_clear);
  for (char *line, *rest = text; (line = strsep(&rest, "\n")) != NULL;)
    add_line(records, folder, line);
  return records;
}
