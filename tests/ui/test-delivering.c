/* Journeys through exporting, the LoRA tools, Preferences and Help. */
#include "journey.h"

#include "base/file.h"
#include "base/host.h"
#include "lora-files/lora-file.h"
#include "lora/parts.h"
#include "runs/run-folder.h"
#include "runs/stars.h"

#include <glib/gstdio.h>

#define FLUX_BLOCK "transformer.transformer_blocks"

static gboolean
exists(const char *path)
{
  return g_file_test(path, G_FILE_TEST_EXISTS);
}

static void
close_sheet(const char *name)
{
  gtk_window_close(GTK_WINDOW(gtk_widget_get_root(see(name))));
  AWAIT(find(name) == NULL);
}

static void
assert_says(const char *path, const char *key, const char *expected)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_read(path, NULL);
  g_assert_cmpstr(graft_lora_file_get(file, key), ==, expected);
}

static void
assert_holds(const char *path, const char *part, gboolean expected)
{
  g_autoptr(GBytes) content = graft_file_read(path, 64 * GRAFT_MIB, NULL);

  g_assert_cmpint(
    memmem(g_bytes_get_data(content, NULL), g_bytes_get_size(content), part, strlen(part)) != NULL,
    ==, expected);
}

/* With one layer in each of the @blocks, whose values are about @size. */
static const char *
write_lora(const char *name, const char *family, int blocks, int rank, double size)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_new();
  gint64 width = 8 * (gint64) rank;

  for (int block = 0; block < blocks; block++) {
    const char *layer = format(FLUX_BLOCK ".%d.attn.to_q", block);

    test_fill(graft_lora_file_add(file, layer, ".lora_A.weight", GRAFT_SHAPE(rank, width)),
              rank * width, 0, size);
    test_fill(graft_lora_file_add(file, layer, ".lora_B.weight", GRAFT_SHAPE(width, rank)),
              rank * width, 0, size);
  }
  if (family != NULL)
    graft_lora_file_set(file, "ss_base_model_version", family);
  g_assert_true(graft_lora_file_write(file, at(name), NULL));
  return at(name);
}

static void
open_export_dialog(const char *path)
{
  graft_show_export_dialog(see("home"), &(GraftExportChoice){.path = path, .ending = ""}, 1,
                           (GraftLoraDetails){0}, NULL);
  see("export-dialog");
}

static void
forget_export_choices(void)
{
  for (const char *const *key =
         GRAFT_STRINGS("precision", "card", "strips-settings", "author", "licence");
       *key != NULL; key++)
    g_settings_reset(graft_settings(), format("export-%s", *key));
}

JOURNEY(a_checkpoint_is_exported_with_its_details)
{
  GraftRun *run = start_preset(write_preset("steps=6\ntrigger=sks"));
  const char *out = at("toad.safetensors");

  await_state(run, GRAFT_RUN_FINISHED);
  show_result();
  press("_Export…");
  AWAIT(screen_says("fp16 · "));
  type("lora-title", "Toad <b>");
  type("lora-author", "Zoë");
  type("lora-licence", "CC BY 4.0");
  gtk_switch_set_active(GTK_SWITCH(see("lora-card")), TRUE);
  look("export", see("export-dialog"));
  press("Metadata");
  see("Toad <b>");
  see("graft.recipe");
  see("modelspec.thumbnail");
  look("export-metadata", see("export-dialog"));
  press("Export");
  gtk_switch_set_active(GTK_SWITCH(see("lora-strip")), TRUE);
  press("Metadata");
  see("Zoë");
  g_assert_null(find("graft.recipe"));
  press("_Save…");
  save_as(at("toad"));
  AWAIT(find("export-dialog") == NULL && screen_says("toad.png, toad.md"));

  g_autofree char *lora = graft_run_lora_path(run->options);
  assert_same_in_fp16(out, lora);
  assert_says(out, "modelspec.author", "Zoë");
  assert_says(out, "modelspec.trigger_phrase", "sks");
  assert_says(out, "graft.recipe", NULL);
  assert_holds(at("toad.md"), "license: \"cc-by-4.0\"", TRUE);

  /* The next export starts with those choices, and replaces nothing among ComfyUI's LoRAs. */
  const char *theirs = install_file(format("loras/%s.safetensors", run->options->name));
  press("_Export…");
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("lora-author"))), ==, "Zoë");
  press("No Cover Image");
  press("Copy to Comfy_UI");
  AWAIT(find("export-dialog") == NULL);
  assert_same_in_fp16(comfyui_path(format("loras/%s (2).safetensors", run->options->name)), lora);
  assert_same_file(theirs, put("empty", ""));
  g_assert_false(exists(comfyui_path(format("loras/%s (2).png", run->options->name))));
  forget_export_choices();
}

JOURNEY(the_starred_checkpoint_is_offered_first)
{
  GraftRun *run = start_preset(write_preset("steps=6\ncheckpoint-every=2\nsample-every=0"));

  await_state(run, GRAFT_RUN_FINISHED);
  graft_stars_free(graft_star_checkpoint(run->options, 2, TRUE, NULL));
  quit();
  launch();
  press("project");
  show_result();
  see("Unstar the Checkpoint"); /* the run has been read */
  press("_Export…");
  AWAIT(screen_says("★ Step 2"));
  g_assert_cmpuint(
    g_list_model_get_n_items(gtk_drop_down_get_model(GTK_DROP_DOWN(see("lora-checkpoint")))), ==,
    3);
  press("_Save…");
  save_as(at("starred.safetensors"));
  AWAIT(find("export-dialog") == NULL);

  g_autofree char *checkpoint = graft_run_checkpoint_path(newest_run()->options, 2);
  assert_same_in_fp16(at("starred.safetensors"), checkpoint);
}

JOURNEY(what_fp16_cannot_hold_is_not_exported)
{
  open_export_dialog(write_lora("huge.safetensors", "flux1", 1, 2, 1e6));
  AWAIT(screen_says("too large or too small for fp16"));
  assert_no_flags(see("export-dialog"));
  look("export-refused", see("export-dialog"));
  press("_Save…");
  save_as(at("out.safetensors"));
  AWAIT(gtk_widget_is_sensitive(see("_Save…")) && screen_says("too large or too small"));
  g_assert_false(exists(at("out.safetensors")));
  choose("lora-precision", 1);
  AWAIT(screen_says("bf16 · "));
  press("_Save…");
  save_as(at("out.safetensors"));
  AWAIT(find("export-dialog") == NULL);
  g_assert_true(exists(at("out.safetensors")));
  forget_export_choices();
}

JOURNEY(an_experts_file_is_replaced_only_on_request)
{
  const char *lora = at("both.safetensors"), *high = at("waves_high_noise.safetensors"),
             *low = put("waves_low_noise.safetensors", "older");
  g_autoptr(GraftLoraFile) file = graft_lora_file_new();

  for (const char *const *expert = GRAFT_STRINGS("high", "low"); *expert != NULL; expert++) {
    const char *layer = format("%s_noise.diffusion_model.blocks.0.self_attn.q", *expert);

    graft_lora_file_add(file, layer, ".lora_A.weight", GRAFT_SHAPE(1, 2));
    graft_lora_file_add(file, layer, ".lora_B.weight", GRAFT_SHAPE(2, 1));
  }
  g_assert_true(graft_lora_file_write(file, lora, NULL));

  open_export_dialog(lora);
  press("_Save…");
  save_as(at("waves.safetensors"));
  AWAIT(screen_says("waves_low_noise.safetensors"));
  g_assert_false(screen_says("waves_high_noise.safetensors"));
  answer("_Cancel");
  assert_same_file(low, put("older", "older"));
  g_assert_false(exists(high));

  press("_Save…");
  save_as(at("waves.safetensors"));
  answer("_Replace");
  AWAIT(screen_says("and waves_low_noise.safetensors"));
  assert_same_file(low, high);
}

static void
open_tools(const char *const *paths)
{
  act("home", "app.lora-tools");
  look("tools-empty", see("lora-tools"));
  drop_all_on(see("lora-tools"), paths);
}

JOURNEY(the_tools_agree_with_the_command_line)
{
  const char *first = write_lora("cat <&>.safetensors", "flux1", 12, 4, 1),
             *second = write_lora("ink.safetensors", "flux1", 3, 4, 1);

  open_tools(GRAFT_STRINGS(first, second));
  see("cat <&>.safetensors");
  AWAIT(screen_says("rank 4 to 8 · 12 layers"));
  gtk_spin_button_set_value(GTK_SPIN_BUTTON(see("lora-strength")), 0.5);
  gtk_spin_button_set_value(GTK_SPIN_BUTTON(see("block-strength")), 0);
  type("lora-rank", "many");
  g_assert_false(gtk_widget_is_sensitive(see("_Save…")));
  type("lora-rank", "3");
  choose("lora-layout", GRAFT_LAYOUT_KOHYA);
  choose("lora-precision", GRAFT_PRECISION_BF16);
  AWAIT(screen_says("rank 3 · 11 layers · kohya · bf16") && screen_says("Resizing loses"));
  look("tools", see("lora-tools"));
  press("_Save…");
  save_as(at("both.safetensors"));
  AWAIT(screen_says("both.safetensors"));

  g_autoptr(GSubprocess) cli = g_subprocess_new(
    G_SUBPROCESS_FLAGS_STDOUT_SILENCE, NULL, g_getenv("GRAFT_CLI"), "lora", "merge", first, second,
    "--strengths=0.5,1", "--blocks=transformer_blocks.0=0", "--rank=3", "--layout=kohya",
    "--save-precision=bf16", "-o", at("expected.safetensors"), NULL);
  g_assert_true(g_subprocess_wait_check(cli, NULL, NULL));
  assert_same_file(at("both.safetensors"), at("expected.safetensors"));

  /* Without its ending, the file chooser does not know that this is an input. */
  press("_Save…");
  save_as(at("ink"));
  answer("_Replace");
  AWAIT(screen_says("is the input"));
  assert_says(second, "ss_base_model_version", "flux1");
  press("Metadata");
  see("ss_base_model_version");
  close_sheet("lora-tools");
}

JOURNEY(the_tools_say_what_is_wrong)
{
  open_tools(GRAFT_STRINGS(put("text.safetensors", "no LoRA")));
  AWAIT(screen_says("text.safetensors”"));
  g_assert_false(gtk_widget_is_sensitive(see("_Save…")));
  press("Remove");
  drop_all_on(see("lora-tools"), GRAFT_STRINGS(write_lora("a.safetensors", "flux1", 1, 2, 1),
                                               write_lora("b.safetensors", "qwen_image", 1, 2, 1)));
  AWAIT(screen_says("is a LoRA for flux1") && screen_says("one for qwen-image"));
  look("tools-refused", see("lora-tools"));
  press("Remove");
  press("Remove");

  drop_on(see("lora-tools"), write_lora("either.safetensors", NULL, 1, 2, 1));
  see("lora-family");
  choose("lora-layout", GRAFT_LAYOUT_KOHYA);
  AWAIT(screen_says("could be a LoRA for any of"));
  assert_no_flags(see("lora-tools"));
  choose("lora-family", 1);
  AWAIT(screen_says("1 layer · kohya"));
  press("Export LoRA");
  AWAIT(screen_says("fp16 · "));
  close_sheet("export-dialog");
  close_sheet("lora-tools");
}

static void
on_stopped(gpointer owner, GraftLoraJob *job)
{
  g_object_set_data(owner, "stopped", GINT_TO_POINTER(1 + graft_error_is_cancelled(job->error)));
}

/* Holds the thread up at its first report, as a large file would. */
static void
wait_until_cancelled(gpointer job, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  while (!g_cancellable_is_cancelled(((GraftLoraJob *) job)->progress.cancellable))
    g_usleep(1000);
}

static void
on_job_freed(gpointer freed, GObject *part)
{
  g_cancellable_cancel(freed);
}

static void
start_held_job(GObject *owner, const char *input)
{
  GraftLoraJob *job = graft_lora_job_new();
  const char **inputs = graft_lora_job_keep(job, g_new0(char *, 2));

  inputs[0] = input;
  job->edit = (GraftLoraEdit){inputs, .rank = 1, .output = at("never.safetensors")};
  job->progress.report = wait_until_cancelled;
  g_object_weak_ref(G_OBJECT(job->progress.cancellable), on_job_freed, owner);
  graft_job_bar_start(see("GraftJobBar"), job, owner, on_stopped);
  see("_Stop");
}

JOURNEY(stopping_or_closing_the_tools_writes_nothing)
{
  const char *input = write_lora("a.safetensors", "flux1", 2, 2, 1);
  g_autoptr(GCancellable) freed = g_cancellable_new(); /* is cancelled when the job has gone */

  act("home", "app.lora-tools");
  start_held_job(G_OBJECT(freed), input);
  look("tools-working", see("lora-tools"));
  press("_Stop");
  AWAIT(screen_says("It was stopped") && g_cancellable_is_cancelled(freed));
  g_assert_cmpint(GPOINTER_TO_INT(g_object_steal_data(G_OBJECT(freed), "stopped")), ==, 2);

  g_cancellable_reset(freed);
  start_held_job(G_OBJECT(freed), input);
  close_sheet("lora-tools");
  AWAIT(g_cancellable_is_cancelled(freed));
  g_assert_null(g_object_get_data(G_OBJECT(freed), "stopped"));
  g_assert_false(exists(at("never.safetensors")));
}

JOURNEY(the_token_is_the_users_alone)
{
  const char *path = put("token", "");
  GStatBuf status;

  g_chmod(path, 0644);
  g_unsetenv("HF_TOKEN");
  g_setenv("HF_TOKEN_PATH", path, TRUE);
  act("home", "app.preferences");
  press("Access token");
  see("No token is saved.");
  type("token", "two words");
  press("_Save");
  g_assert_false(screen_says("two words"));
  answer("_Close");
  type("token", " hf_madeUp ");
  press("_Save");
  AWAIT(screen_says("A token is saved"));
  look("preferences-token", see("preferences"));
  assert_same_file(path, put("expected", "hf_madeUp"));
  g_assert_true(g_stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("token"))), ==, "");
  close_sheet("preferences");

  GraftRun *run = start_preset(write_preset("steps=2\nsample-every=0"));
  await_state(run, GRAFT_RUN_FINISHED);

  g_autoptr(GPtrArray) names = graft_folder_list(run->options->output, NULL);
  GRAFT_FOR_EACH (const char, name, names)
    if (g_file_test(format("%s/%s", run->options->output, name), G_FILE_TEST_IS_REGULAR))
      assert_holds(format("%s/%s", run->options->output, name), "hf_madeUp", FALSE);

  act("run", "app.preferences");
  press("Access token");
  press("_Remove");
  answer("Remove the _Token");
  see("No token is saved.");
  g_assert_false(exists(path));
  close_sheet("preferences");
  g_unsetenv("HF_TOKEN_PATH");
}

JOURNEY(new_projects_go_to_the_chosen_folder)
{
  const char *projects = at("my <projects>");

  g_mkdir(projects, 0700);
  g_settings_set_strv(graft_settings(), "model-folders", GRAFT_STRINGS("/mnt/ComfyUI"));
  act("home", "app.preferences");
  drop_on(gtk_widget_get_ancestor(see("New projects"), ADW_TYPE_ACTION_ROW), projects);
  AWAIT(screen_says("my <projects>"));
  look("preferences", see("preferences"));
  press("Remove");
  g_assert_null(find("/mnt/ComfyUI"));
  close_sheet("preferences");
  press("_New Project");
  g_assert_true(g_str_has_prefix(settled_draft()->options->output, projects));
  act("wizard", "app.preferences");
  press("Use the Default Folder");
  see("~/Graft");
  close_sheet("preferences");
}

JOURNEY(help_has_its_pages)
{
  g_autofree char *manual = graft_host_data_path("docs");

  act("home", "app.help");
  look("help", see("first-lora.md"));
  for (GtkWidget *row = see("first-lora.md"); row != NULL; row = gtk_widget_get_next_sibling(row))
    g_assert_true(graft_path_exists(manual, gtk_widget_get_name(row)));
  close_sheet("first-lora.md");
}

TEST(the_window_keeps_its_size)
{
  int width = 0, height = 0;

  begin();
  gtk_window_set_default_size(GTK_WINDOW(window()), 900, 640);
  AWAIT(gtk_widget_get_width(window()) < 950);
  quit();
  begin();
  gtk_window_get_default_size(GTK_WINDOW(window()), &width, &height);
  g_assert_true(width == 900 && height == 640);
  quit();
}
