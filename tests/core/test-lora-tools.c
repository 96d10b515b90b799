/* What only a caller of the LoRA tools can do: cancel them. NumPy checks their results elsewhere.
 */
#include "base/file.h"
#include "io/config.h"
#include "lora-files/lora-file.h"
#include "lora-tools/package.h"
#include "support.h"

typedef struct {
  GraftProgress progress;
  int reports_left;
} Countdown;

static void
count_down(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  Countdown *countdown = data;

  if (countdown->reports_left-- == 0)
    g_cancellable_cancel(countdown->progress.cancellable);
}

static char *
write_lora(void)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_new();
  char *path = test_path("in.safetensors");

  for (int block = 0; block < 40; block++) {
    g_autofree char *layer = g_strdup_printf("transformer.transformer_blocks.%d.attn.to_q", block);

    test_fill(graft_lora_file_add(file, layer, ".lora_A.weight", GRAFT_SHAPE(2, 8)), 16, 0, 1);
    test_fill(graft_lora_file_add(file, layer, ".lora_B.weight", GRAFT_SHAPE(8, 2)), 16, 0, 1);
  }
  graft_lora_file_set(file, "ss_base_model_version", "flux1");
  g_assert_true(graft_lora_file_write(file, path, NULL));
  return path;
}

typedef GraftLoraReport *Tool(const char *input, const char *output, const GraftProgress *progress,
                              GError **error);

/* Cancels at the first report, then at the second, and so on until the tool gets through. */
static void
cancel_at_each_report(Tool *tool, int least_reports)
{
  g_autofree char *input = write_lora(), *output = test_write("out/old.safetensors", "old", -1),
                  *folder = g_path_get_dirname(output);

  for (int reports = 0;; reports++) {
    g_autoptr(GCancellable) cancellable = g_cancellable_new();
    g_autoptr(GError) error = NULL;
    Countdown countdown = {{cancellable, count_down, .data = &countdown}, reports};
    g_autoptr(GraftLoraReport) report = tool(input, output, &countdown.progress, &error);

    if (!g_cancellable_is_cancelled(cancellable)) {
      g_assert_nonnull(report);
      g_assert_cmpint(reports, >=, least_reports);
      return;
    }

    g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);
    g_autofree char *content = graft_file_read_text(output, 100, NULL);
    g_assert_null(report);
    g_assert_error(error, G_IO_ERROR, G_IO_ERROR_CANCELLED);
    g_assert_cmpint(countdown.reports_left, ==, -1); /* it went no further */
    g_assert_cmpuint(names->len, ==, 1);
    g_assert_cmpstr(content, ==, "old");
  }
}

static GraftLoraReport *
inspect(const char *input, const char *output, const GraftProgress *progress, GError **error)
{
  return graft_lora_inspect(input, (GraftLoraHints){0}, progress, error);
}

static GraftLoraReport *
merge(const char *input, const char *output, const GraftProgress *progress, GError **error)
{
  return graft_lora_edit(&(GraftLoraEdit){GRAFT_STRINGS(input, input), .rank = 1,
                                          .layout = GRAFT_LAYOUT_KOHYA, .output = output,
                                          .overwrite = TRUE},
                         progress, error);
}

static GraftLoraReport *
package(const char *input, const char *output, const GraftProgress *progress, GError **error)
{
  return graft_lora_package(&(GraftLoraPackage){input, .program = GRAFT_PROGRAM_WEBUI,
                                                .has_card = TRUE, .output = output,
                                                .overwrite = TRUE},
                            progress, error);
}

TEST(inspecting_can_be_cancelled)
{
  cancel_at_each_report(inspect, 1);
}

TEST(a_cancelled_merge_writes_nothing)
{
  cancel_at_each_report(merge, 4);
}

TEST(a_cancelled_export_writes_nothing)
{
  cancel_at_each_report(package, 3);
}
