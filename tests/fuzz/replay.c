/* Runs every seed through its target, whole and cut short, with any compiler. A seed whose name
 * starts with "refused-" must be refused, and any other taken. */
#include "base/file.h"
#include "fuzz.h"

#define CUTS 16

static void
test_seeds(const void *data)
{
  const FuzzTarget *target = data;
  g_autofree char *folder = g_test_build_filename(G_TEST_DIST, "fuzz", "seeds", target->name, NULL);
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);

  g_assert_true(names != NULL && names->len > 0);
  for (guint i = 0; i < names->len; i++) {
    const char *name = names->pdata[i];
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autoptr(GBytes) seed = graft_file_read(path, GRAFT_MIB, NULL);

    for (gsize part = 1; part <= CUTS; part++) {
      gsize size = MAX(g_bytes_get_size(seed) * part / CUTS, 1);
      g_autofree char *exact = g_memdup2(g_bytes_get_data(seed, NULL), size);
      gboolean taken = fuzz_run(target, exact, size);

      if (part == CUTS && taken == g_str_has_prefix(name, "refused-"))
        g_test_fail_printf("%s is %s", path, taken ? "taken" : "refused");
    }
  }
}

int
main(int argc, char **argv)
{
  g_test_init(&argc, &argv, NULL);
  for (const FuzzTarget *target = fuzz_targets; target->name != NULL; target++) {
    g_autofree char *name = g_strconcat("/fuzz-seeds/", target->name, NULL);
    g_test_add_data_func(name, target, test_seeds);
  }
  return g_test_run();
}
