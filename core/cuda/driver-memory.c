#include "cuda/driver-memory.h"

#include "base/digest.h"
#include "base/file.h"
#include "base/size.h"
#include "cuda/cuda.h"

#include <glib/gstdio.h>

#define KEPT_READINGS 5

/* So that plans do not shift with every small difference between two readings. */
#define GRAIN (64 * GRAFT_MIB)

/* A smaller run, or the self-test, says little of what the driver takes for a real model. */
#define LARGE_ALLOCATION (256 * GRAFT_MIB)

/* If other programs free more while the driver is measured, they may have hidden what it took. */
#define MOST_FREED (64 * GRAFT_MIB)

typedef struct {
  int count;
  GraftDriverReading readings[KEPT_READINGS]; /* the latest first */
} History;

static char *
history_path(const GraftCudaSystem *system, int gpu)
{
  g_autofree char *identity = graft_cuda_identify(system, gpu);

  return g_build_filename(g_get_user_cache_dir(), "graft", "driver-memory",
                          graft_digest_hex(graft_digest(identity, strlen(identity))).text, NULL);
}

static gboolean
parse_bytes(const char *text, guint64 *bytes)
{
  return g_ascii_string_to_unsigned(text, 10, 0, (guint64) 1 << 40, bytes, NULL);
}

/* The file has a line for each run: the context's bytes and those taken. */
static History
read_history(const char *path)
{
  g_autofree char *text = graft_file_read_text(path, 1024, NULL);
  g_auto(GStrv) lines = g_strsplit(text != NULL ? text : "", "\n", -1);
  History history = {0};

  for (char **line = lines; *line != NULL && history.count < KEPT_READINGS; line++) {
    g_auto(GStrv) words = g_strsplit(*line, " ", -1);
    GraftDriverReading *reading = &history.readings[history.count];

    history.count += g_strv_length(words) == 2 && parse_bytes(words[0], &reading->context) &&
                     parse_bytes(words[1], &reading->taken);
  }
  return history;
}

/* The next run may load more of cuBLAS and capture more, and not all that is free can be had. */
static guint64
with_margin(guint64 taken)
{
  return graft_round_up((gint64) (taken + taken / 2 + GRAFT_CAPTURE_MARGIN), GRAIN);
}

/* The most that a run saw. More than the reserve is believed only from two runs, since another
 * program may have taken memory at the wrong moment. */
static GraftDriverMemory
conclude(const History *history)
{
  guint64 most = 0, second = 0, context = G_MAXUINT64;

  for (int i = 0; i < history->count; i++) {
    GraftDriverReading reading = history->readings[i];

    second = MAX(second, MIN(most, reading.taken));
    most = MAX(most, reading.taken);
    context = MIN(context, reading.context);
  }

  guint64 taken = with_margin(most) > GRAFT_DRIVER_RESERVE ? second : most,
          room = with_margin(taken);
  if (history->count == 0 || (taken < most && room <= GRAFT_DRIVER_RESERVE))
    return (GraftDriverMemory){.of_free = GRAFT_DRIVER_RESERVE, .of_budget = GRAFT_DRIVER_RESERVE};

  /* The context cannot be told from a desktop, so it alone never leads beyond the reserve. */
  guint64 with_context = graft_round_up((gint64) (room + context), GRAIN);
  return (GraftDriverMemory){TRUE, taken, room, MAX(room, MIN(with_context, GRAFT_DRIVER_RESERVE))};
}

GraftDriverMemory
graft_driver_memory_recall(const GraftCudaSystem *system, int gpu)
{
  g_autofree char *path = system != NULL ? history_path(system, gpu) : NULL;
  History history = path != NULL ? read_history(path) : (History){0};

  return conclude(&history);
}

/* If writing fails, the reserve merely stays. */
static void
remember(const char *path, GraftDriverReading reading)
{
  History history = read_history(path);
  g_autofree char *folder = g_path_get_dirname(path);
  g_autoptr(GString) text = g_string_new(NULL);

  /* Such a run did not see all that the driver wants, so it is no reason to leave it less. */
  if (reading.ran_short && with_margin(reading.taken) <= GRAFT_DRIVER_RESERVE) {
    if (conclude(&history).of_free < GRAFT_DRIVER_RESERVE)
      g_unlink(path);
    return;
  }
  for (int i = -1; i < MIN(history.count, KEPT_READINGS - 1); i++) {
    const GraftDriverReading *each = i < 0 ? &reading : &history.readings[i];

    g_string_append_printf(text, "%" G_GUINT64_FORMAT " %" G_GUINT64_FORMAT "\n", each->context,
                           each->taken);
  }
  if (graft_folder_make(folder, NULL))
    graft_file_write(path, text->str, text->len, NULL);
}

GraftDriverMeter
graft_driver_meter_new(const GraftCudaSystem *system, int gpu)
{
  return (GraftDriverMeter){history_path(system, gpu),
                            .matmuls =
                              g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL)};
}

void
graft_driver_meter_clear(GraftDriverMeter *meter)
{
  if (meter->path != NULL && meter->is_large &&
      (meter->reading.ran_short || (meter->has_computed && meter->freed <= MOST_FREED)))
    remember(meter->path, meter->reading);
  g_free(meter->path);
  g_hash_table_unref(meter->matmuls);
}

void
graft_driver_meter_claim(GraftDriverMeter *meter, int gpu)
{
  static int used[GRAFT_MAX_GPUS];

  if (!g_atomic_int_compare_and_exchange(&used[gpu], FALSE, TRUE))
    g_clear_pointer(&meter->path, g_free);
}

void
graft_driver_meter_add(GraftDriverMeter *meter, guint64 after, guint64 own)
{
  if (after + own > meter->before)
    meter->freed += after + own - meter->before;
  else
    meter->reading.taken += meter->before - after - own;
}

void
graft_driver_meter_note_allocation(GraftDriverMeter *meter, gsize size)
{
  meter->is_large |= size >= LARGE_ALLOCATION;
}

gboolean
graft_driver_meter_note_matmul(GraftDriverMeter *meter, guint64 digest)
{
  meter->has_computed = meter->is_large;
  if (meter->path == NULL || g_hash_table_contains(meter->matmuls, &digest))
    return FALSE;
  g_hash_table_add(meter->matmuls, g_memdup2(&digest, sizeof digest));
  return !meter->capture;
}
