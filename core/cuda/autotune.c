#include "cuda/autotune.h"

#include "base/array.h"
#include "cuda/gpu.h"
#include "cuda/stopwatch.h"

#define LEAST_FLOPS 0x1p24 /* with fewer, every path takes as long as its launches */
#define MARGIN 0.97        /* another path must take this share of the usual one's time, or less */
#define MOST_CACHED (16 * GRAFT_MIB)

typedef struct {
  char text[256];
} Key;

/* Buckets of one resolution have nearly the same number of rows, and mostly share a choice. */
static gint64
round_rows(gint64 rows)
{
  return graft_round_up(rows, (gint64) 1 << MAX((int) g_bit_storage(rows) - 4, 0));
}

/* Such as “matmul bf16 1:4608x3072 2:3072x3072 8:4608x3072”, with each operand's index. */
static Key
describe(const GraftNode *node)
{
  const GraftGraph *graph = node->result->graph;
  Key key;
  int length =
    g_snprintf(key.text, sizeof key.text, "%s%s %s%s%s", graft_op_name(node->op),
               node->backward ? " backward" : "", graft_type_name(graph->precision),
               graph->int8 ? " int8" : "", graph->int8_attention ? " int8-attention" : "");

  for (int i = 0; i <= GRAFT_MAX_INPUTS && length < (int) sizeof key.text; i++) {
    const GraftTensor *operand = graft_node_operand(node, i);

    if (operand == NULL)
      continue;

    gint64 rows = operand->role == GRAFT_ROLE_FROZEN ? operand->shape.dims[0] : graft_rows(operand);
    length += g_snprintf(
      key.text + length, sizeof key.text - length, " %d:%" G_GINT64_FORMAT "x%" G_GINT64_FORMAT, i,
      operand->role == GRAFT_ROLE_FROZEN ? rows : round_rows(rows), graft_elements(operand) / rows);
  }
  return key;
}

static gboolean
is_worth_timing(const GraftNode *node)
{
  return node->result->graph->is_autotuned && graft_node_flops(node) >= LEAST_FLOPS;
}

GraftCudaPath
graft_autotune_look_up(const json_t *choices, const GraftNode *node)
{
  return is_worth_timing(node)
           ? graft_cuda_path_named(json_string_value(json_object_get(choices, describe(node).text)))
           : 0;
}

json_t *
graft_autotune_choices(const GraftBackend *backend)
{
  return ((const GraftCudaBackend *) backend)->choices;
}

typedef struct {
  GraftStopwatch stopwatch;
  json_t *choices, *cached;
  const GraftProgress *progress;
  int timed, to_time;
} Autotuner;

/* The first node of each description that has several paths and no choice yet. */
static GPtrArray *
list_undecided(Autotuner *self, const GPtrArray *graphs)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GPtrArray *undecided = g_ptr_array_new();

  GRAFT_FOR_EACH (const GraftGraph, graph, graphs) {
    GRAFT_FOR_EACH (GraftNode, node, graph->nodes) {
      if (!is_worth_timing(node))
        continue;

      GraftCudaPath usual = 0;
      guint candidates = graft_cuda_candidates(self->stopwatch.backend, node, &usual);
      Key key = describe(node);

      if (candidates == usual || json_object_get(self->choices, key.text) != NULL ||
          !g_hash_table_add(seen, g_strdup(key.text)))
        continue;
      g_ptr_array_add(undecided, node);
      self->to_time += graft_autotune_look_up(self->cached, node) == 0;
    }
  }
  return undecided;
}

static gboolean
report(const Autotuner *self, GError **error)
{
  return graft_progress_report(self->progress, GRAFT_PHASE_AUTOTUNING, self->timed, self->to_time,
                               NULL, error);
}

static gboolean
time_paths(Autotuner *self, const GraftNode *node, GError **error)
{
  GraftCudaPath usual = 0;
  guint candidates = graft_cuda_candidates(self->stopwatch.backend, node, &usual);
  int best = g_bit_nth_lsf(usual, -1);
  double seconds[GRAFT_N_PATHS + 1];

  if (!graft_stopwatch_time(&self->stopwatch, node, candidates, seconds, error))
    return FALSE;
  seconds[best] *= MARGIN;
  for (int i = 0; i <= GRAFT_N_PATHS; i++)
    best = seconds[i] < seconds[best] ? i : best;
  json_object_set_new(self->cached, describe(node).text,
                      json_string(graft_cuda_path_name(1U << best)));
  self->timed++;
  return report(self, error);
}

static gboolean
choose(Autotuner *self, const GraftNode *node, GError **error)
{
  Key key = describe(node);

  if (graft_autotune_look_up(self->cached, node) == 0 && !time_paths(self, node, error))
    return FALSE;
  json_object_set(self->choices, key.text, json_object_get(self->cached, key.text));
  return TRUE;
}

static char *
cache_path(const GraftBackend *backend)
{
  GraftDigest key = graft_digest_add_text((GraftDigest){0}, backend->identity);
  return g_strdup_printf("%s/graft/self-tests/%s.json", g_get_user_cache_dir(),
                         graft_digest_hex(key).text);
}

/* Empty if it is missing or damaged. */
static json_t *
read_cache(const char *path)
{
  g_autofree char *text = graft_file_read_text(path, MOST_CACHED, NULL);
  json_t *cached = text != NULL ? json_loads(text, 0, NULL) : NULL;

  if (json_is_object(cached))
    return cached;
  json_decref(cached);
  return json_object();
}

/* What another run has chosen meanwhile stays. If this fails, the GPU is merely timed again. */
static void
write_cache(const char *path, json_t *cached)
{
  g_autofree char *folder = g_path_get_dirname(path), *text = NULL;

  json_object_update_new(cached, read_cache(path));
  text = json_dumps(cached, JSON_INDENT(1) | JSON_SORT_KEYS);
  if (graft_folder_make(folder, NULL))
    graft_file_write(path, text, strlen(text), NULL);
}

gboolean
graft_autotune(GraftBackend *backend, const GPtrArray *graphs, const GraftProgress *progress,
               GError **error)
{
  g_autofree char *path = cache_path(backend);
  Autotuner self = {
    {.backend = backend}, graft_autotune_choices(backend), read_cache(path), .progress = progress};
  g_autoptr(GPtrArray) undecided = list_undecided(&self, graphs);
  gboolean ok = self.to_time == 0 || report(&self, error);

  for (guint i = 0; ok && i < undecided->len; i++)
    ok = choose(&self, undecided->pdata[i], error);
  graft_stopwatch_clear(&self.stopwatch);
  if (self.timed > 0)
    write_cache(path, self.cached);
  json_decref(self.cached);
  return ok;
}
