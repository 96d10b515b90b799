#include "support.h"

#include "base/host.h"

#include <ftw.h>
#include <glib/gstdio.h>
#include <math.h>

#define GUARD 64 /* bytes */

static char *home;
static GSList *entries;

static int
compare_lines(const void *a, const void *b)
{
  return ((const TestEntry *) a)->line - ((const TestEntry *) b)->line;
}

void
test_register(TestEntry *entry)
{
  entries = g_slist_insert_sorted(entries, entry, compare_lines);
}

static int
remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
  return remove(path);
}

static void
remove_home(void)
{
  nftw(home, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void
test_init(int *argc, char ***argv)
{
  static const char *const elsewhere[] = {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
                                          "HF_HOME",        "HF_HUB_CACHE",    "HF_TOKEN_PATH"};

  home = g_dir_make_tmp("graft-test-XXXXXX", NULL);
  g_setenv("HOME", home, TRUE);
  g_setenv("HF_HUB_OFFLINE", "1", TRUE);
  g_setenv("CUDA_VISIBLE_DEVICES", "", TRUE);
  for (gsize i = 0; i < G_N_ELEMENTS(elsewhere); i++)
    g_unsetenv(elsewhere[i]);
  atexit(remove_home);
  g_test_init(argc, argv, NULL);
  graft_host_init();
  for (const GSList *link = entries; link != NULL; link = link->next) {
    const TestEntry *entry = link->data;
    const char *area = g_strrstr(entry->file, "test-") + strlen("test-");
    g_autofree char *path =
      g_strdup_printf("/%.*s/%s", (int) strcspn(area, "."), area, entry->name);

    g_test_add_func(g_strdelimit(path, "_", '-'), entry->run);
  }
}

char *
test_path(const char *name)
{
  char *path = g_build_filename(home, g_test_get_path(), name, NULL);
  g_autofree char *parent = g_path_get_dirname(path);

  g_assert_cmpint(g_mkdir_with_parents(parent, 0700), ==, 0);
  return path;
}

char *
test_write(const char *name, const void *data, gssize size)
{
  char *path = test_path(name);

  g_unlink(path); /* GLib 2.74 would not shorten it */
  g_assert_true(g_file_set_contents_full(path, data, size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
  return path;
}

void
test_fill(float *values, gint64 count, double mean, double deviation)
{
  for (gint64 i = 0; i < count; i++)
    values[i] = (float) (mean + deviation * g_test_rand_double_range(-sqrt(3), sqrt(3)));
}

double
test_relative_error(const float *actual, const double *reference, gint64 count)
{
  double difference = 0, norm = 0;

  for (gint64 i = 0; i < count; i++) {
    difference += (actual[i] - reference[i]) * (actual[i] - reference[i]);
    norm += reference[i] * reference[i];
  }
  return sqrt(difference / norm);
}

static void (*cpu_compute)(GraftBackend *backend, const GraftCall *call);

typedef struct {
  GraftDeviceAddress address;
  gsize size;
  guint8 guard[GUARD];
} Written;

/* What its base holds, with zeros where @part lies. */
static GBytes *
read_around(GraftBackend *backend, const GraftCall *call, const GraftTensor *part,
            GraftDeviceAddress address)
{
  gsize size = graft_bytes(part->base), unit = graft_type_size(part->type);
  guint8 *bytes = g_malloc(size);

  backend->download(backend, bytes, (GraftDeviceAddress){address.value - graft_part_offset(part)},
                    size);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++) {
    const GraftTensor *result = call->node->out[i];

    for (gint64 row = 0; result != NULL && result->base == part->base && row < graft_rows(result);
         row++)
      memset(bytes + graft_part_offset(result) + row * graft_pitch(result) * unit, 0,
             graft_channels(result) * unit);
  }
  return g_bytes_new_take(bytes, size);
}

/* From result @index on, those that are parts must leave the rest of their bases alone. */
static void
compute_within_parts(GraftBackend *backend, const GraftCall *call, int index)
{
  if (index == GRAFT_MAX_OUTPUTS) {
    cpu_compute(backend, call);
    return;
  }

  const GraftTensor *part = call->node->out[index];
  g_autoptr(GBytes) before =
    part != NULL && part->base != NULL ? read_around(backend, call, part, call->out[index]) : NULL;

  compute_within_parts(backend, call, index + 1);
  if (before != NULL) {
    g_autoptr(GBytes) after = read_around(backend, call, part, call->out[index]);
    g_assert_true(g_bytes_equal(before, after));
  }
}

static void
strict_compute(GraftBackend *backend, const GraftCall *call)
{
  Written written[GRAFT_MAX_OUTPUTS + 1] = {
    {call->scratch, backend->scratch_size(backend, call->node), {0}}};
  guint8 after[GUARD];

  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (graft_lives_in_arena(call->node->out[i]) && call->node->out[i]->base == NULL)
      written[i + 1] = (Written){call->out[i], graft_bytes(call->node->out[i]), {0}};

  for (gsize w = 0; w < G_N_ELEMENTS(written); w++) {
    g_autofree guint8 *poison = memset(g_malloc(written[w].size + 1), 0xff, written[w].size);
    gboolean in_place = FALSE;

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      in_place |= call->in[i].value == written[w].address.value;
    if (written[w].size > 0 && !in_place)
      backend->upload(backend, written[w].address, poison, written[w].size);
    if (written[w].size > 0) /* only the padding: beyond it lies another buffer */
      backend->download(backend, written[w].guard,
                        graft_address_plus(written[w].address, written[w].size),
                        MIN(GUARD, graft_align(written[w].size) - written[w].size));
  }

  compute_within_parts(backend, call, 0);

  for (gsize w = 0; w < G_N_ELEMENTS(written); w++) {
    gsize padding = MIN(GUARD, graft_align(written[w].size) - written[w].size);

    if (padding > 0) {
      backend->download(backend, after, graft_address_plus(written[w].address, written[w].size),
                        padding);
      g_assert_cmpmem(after, padding, written[w].guard, padding);
    }
  }
}

GraftBackend *
test_strict_backend_new(int threads)
{
  GraftBackend *backend = graft_cpu_backend_new(threads);

  cpu_compute = backend->compute;
  backend->compute = strict_compute;
  return backend;
}
