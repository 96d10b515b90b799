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

typedef struct {
  gboolean (*run)(const char *data, gsize size);
  const char *head, *item, *tail; /* each # in the item becomes its number */
  int count;
  gboolean taken;
} Flood;

/* What is too large for a fuzzer to come by. */
static const Flood floods[] = {
  {fuzz_safetensors, "{\"__metadata__\":", "[", "\n", 100000, FALSE},
  {fuzz_safetensors, "{\"__metadata__\":[", "0,", "0]}\n", 1000, TRUE},
  {fuzz_safetensors, "{\"__metadata__\":[", "0,", "0]}\n", 1000000, FALSE},
  {fuzz_tokenizer, "a\f\f{\"extra_special_tokens\":[", "\"#\",", "\"\"]}\f{\"a\":0}\f\n", 100,
   TRUE},
  {fuzz_tokenizer, "a\f\f{\"extra_special_tokens\":[", "\"#\",", "\"\"]}\f{\"a\":0}\f\n", 10000,
   FALSE},
  {fuzz_preset, "", "concept=/# | repeats=2\n", "", 1000, TRUE},
  {fuzz_preset, "", "concept=/#\n", "", 1001, FALSE},
  {fuzz_preset, "automatic=", "#;", "", 10000, TRUE},
  {fuzz_preset, "", "key", "=1", 300000, FALSE},
  {fuzz_blocks, "", "transformer_blocks.0-9=#,", "*=1", 1000, TRUE},
  {fuzz_blocks, "", "*?", "x=1", 10000, FALSE},
  {fuzz_blocks, "*=1\n", "blocks.", "", 10000, TRUE},
  {fuzz_curation, "{\"version\":1,\"images\":[", "0,", "0]}", 1000000, FALSE},
  {fuzz_import, "datasets=", "[", "", 100000, FALSE},
  {fuzz_import, "datasets=[]\n", "a.", "b=1", 100000, FALSE},
  {fuzz_import, "datasets=[]\na=[", "0,", "]", 200000, FALSE},
  {fuzz_import, "process: ", "[", "", 100000, FALSE},
  {fuzz_import, "{\"lora_rank\":", "[", "", 100000, FALSE},
  {fuzz_import, "{\"lora_rank\":4", ",\"#\":1", "}", 5000, TRUE},
  {fuzz_import, "A=a\n", "A=$A$A\n", "--instance_data_dir=$A", 100, FALSE},
  {fuzz_import, "--instance_data_dir=a", " ", "", 5 << 20, FALSE},
};

static void
test_floods(void)
{
  for (gsize i = 0; i < G_N_ELEMENTS(floods); i++) {
    const Flood *flood = &floods[i];
    g_autoptr(GString) text = g_string_new(flood->head);
    gsize before = strcspn(flood->item, "#");

    for (int n = 0; n < flood->count; n++) {
      g_string_append_len(text, flood->item, (gssize) before);
      if (flood->item[before] == '#')
        g_string_append_printf(text, "%d%s", n, flood->item + before + 1);
    }
    g_string_append(text, flood->tail);
    if (fuzz_run(&(FuzzTarget){"", flood->run}, text->str, text->len) != flood->taken)
      g_test_fail_printf("flood %zu is %s", i, flood->taken ? "refused" : "taken");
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
  g_test_add_func("/fuzz-seeds/floods-are-answered-quickly", test_floods);
  return g_test_run();
}
