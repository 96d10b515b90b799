/* The Result page's test bench. */
#include "journey.h"

#include "base/file.h"
#include "job/bench.h"
#include "runs/run-folder.h"

#define QUICK "resolution=32\nsample-steps=2\nvalidate-every=0\nbatch-size=1\nkeep-checkpoints=0\n"

static void
show_tab(const char *name)
{
  gtk_stack_set_visible_child_name(GTK_STACK(see("bench-tabs")), name);
}

static guint
count_generated(const GraftRun *run)
{
  g_autoptr(GArray) records = graft_bench_log_read(run->options->output);
  return records->len;
}

static void
generate(const GraftRun *run, guint total)
{
  press("_Generate");
  AWAIT(count_generated(run) == total);
  see("_Generate");
}

static void
resize(int width, int height)
{
  gtk_window_set_default_size(GTK_WINDOW(window()), width, height);
  AWAIT(ABS(gtk_widget_get_width(window()) - width) < 50);
  linger(50);
}

static gboolean
is_below(GtkWidget *lower, GtkWidget *upper)
{
  graphene_rect_t place;

  return gtk_widget_compute_bounds(lower, upper, &place) &&
         place.origin.y >= (float) gtk_widget_get_height(upper);
}

JOURNEY(a_grid_is_generated_starred_and_saved)
{
  GraftRun *run = start_preset(write_preset(
    QUICK "steps=4\ncheckpoint-every=2\nsample-prompt=a mushroom on blue;a star --w 48 --d 5"));

  await_state(run, GRAFT_RUN_FINISHED);
  look("bench-gallery", window());
  show_result();
  show_tab("grid");
  AWAIT(count_named("grid-cell") == 6 && screen_says("Base model"));
  generate(run, 6);
  look("bench-grid", window());
  generate(run, 6);
  press("Save S_heet…");
  save_as(at("sheet.png"));
  AWAIT(screen_says("sheet.png"));
  AWAIT(is_below(see("AdwToastWidget"), see("run")));
  look("bench-toast", window());

  g_autoptr(GraftImage) sheet = graft_image_load(at("sheet.png"), 0, NULL, NULL);
  g_assert_true(sheet->size.width > 3 * 128 && sheet->size.height > 2 * 128);

  press("Step 2, strength 1.00, seed 5: a star --w 48");
  press("Star the _Checkpoint");
  press("star-image");
  look("bench-viewer", see("sheet"));
  press("Copy the Image");
  g_assert_true(gdk_content_formats_contain_gtype(
    gdk_clipboard_get_formats(gtk_widget_get_clipboard(window())), GDK_TYPE_TEXTURE));
  press("Save the Image");
  save_as(at("one.png"));
  AWAIT(g_file_test(at("one.png"), G_FILE_TEST_EXISTS));
  assert_same_file(at("one.png"), format("%s/%s", run->options->output,
                                         (const char *) run->history->stars->images->pdata[0]));
  gtk_window_close(GTK_WINDOW(see("sheet")));
  g_assert_cmpint(graft_run_starred_step(run->options), ==, 2);

  choose("grid-rows", GRAFT_AXIS_STRENGTH);
  press("Values");
  type("bench-strengths", "strong");
  AWAIT(screen_says("not “strong”"));
  type("bench-strengths", "0.5, 1");
  see("Strength 0.5");
  gtk_popover_popdown(
    GTK_POPOVER(gtk_widget_get_ancestor(see("bench-strengths"), GTK_TYPE_POPOVER)));
  generate(run, 8); /* the others are there already */
  if (g_getenv("GRAFT_SHOTS") != NULL) {
    gtk_window_set_default_size(GTK_WINDOW(window()), 300, 600);
    look("bench-narrow", window());
    resize(1500, 950);
    look("bench-wide", window());
    resize(1000, 720);
  }
  quit();

  launch();
  press("project");
  show_result();
  AWAIT(screen_says("Step 2, strength 1.00") && find("Unstar the Checkpoint") != NULL);
  look("bench-image", window());
  show_tab("history");
  see("Images: 12");
  look("bench-history", window());
  press("Starred _Only");
  AWAIT(count_named("history-image") == 1);
}

JOURNEY(a_run_serves_requests_while_it_trains)
{
  GraftRun *run = start_preset(
    write_preset(QUICK "steps=100000\ncheckpoint-every=0\nsample-every=100000\nsample-prompt=a"));

  AWAIT(run->step > 0);
  show_result();
  AWAIT(screen_says("Samples of the base model"));
  g_assert_false(gtk_widget_is_sensitive(see("Copy to Comfy_UI")));
  graft_run_command(run, GRAFT_COMMAND_SAVE);
  see("star-checkpoint");
  generate(run, 1);
  g_assert_cmpint(run->state, ==, GRAFT_RUN_RUNNING);

  press("Size, Steps, CFG and Negative Prompt");
  type("bench-width", "64");
  gtk_popover_popdown(GTK_POPOVER(gtk_widget_get_ancestor(see("bench-width"), GTK_TYPE_POPOVER)));
  press("_Generate");
  AWAIT(screen_says("once that is paused"));
  press("_Pause");
  AWAIT(count_generated(run) == 2);
}

JOURNEY(the_page_never_opens_empty)
{
  GraftRun *run = start_preset(write_preset(QUICK "steps=2\nsample-every=0"));

  await_state(run, GRAFT_RUN_FINISHED);
  show_result();
  AWAIT(screen_says("Step 2, strength 1.00") && count_generated(run) == 1);
}

JOURNEY(a_long_gallery_has_few_widgets_and_grows)
{
  GraftRun *run = start_preset(write_preset(QUICK "steps=1\nwarmup=0\nsample-prompt=a"));

  await_state(run, GRAFT_RUN_FINISHED);
  resize(900, 600);

  int small = gtk_widget_get_height(see("sample"));
  resize(1200, 1000);
  AWAIT(gtk_widget_get_height(see("sample")) > small + 50);

  const char *path = format("%s", run->thumbnail);
  for (int step = 2; step < 2000; step++)
    graft_history_note(run->history,
                       &(GraftEvent){GRAFT_EVENT_SAMPLE, .step = step, .text = "a", .path = path});
  g_signal_emit_by_name(run, "changed");

  GtkAdjustment *across = gtk_scrolled_window_get_hadjustment(GTK_SCROLLED_WINDOW(see("gallery")));
  AWAIT(gtk_adjustment_get_upper(across) > 2000 * 100);
  gtk_adjustment_set_value(across, gtk_adjustment_get_upper(across));
  see("Step 1999: a");
  g_assert_cmpint(count_named("sample"), <, 15);
  resize(1000, 720);
}

JOURNEY(a_sweep_is_compared_and_the_starred_checkpoint_exported)
{
  drop(write_preset(QUICK "name=rex\noutput=rex\nsteps=2\ncheckpoint-every=1\nsample-prompt=a"));
  settled_draft();
  act("wizard", "wizard.sweep");
  choose("sweep-option", 1); /* the rank */
  type("sweep-values", "2, 4, 8");
  press("_Queue the Runs");

  g_autoptr(GPtrArray) pending = graft_queue_list_pending(queue());
  GraftRun *runs[] = {pending->pdata[0], pending->pdata[1], pending->pdata[2]};
  for (int i = 0; i < 3; i++)
    await_state(runs[i], GRAFT_RUN_FINISHED);

  press("rex-rank-2");
  show_result();
  show_tab("grid");
  choose("grid-rows", GRAFT_AXIS_RUN);
  AWAIT(count_named("grid-cell") == 9 && screen_says("rex-rank-8"));
  generate(runs[0], 7); /* they have one base model */
  look("bench-runs", window());
  press("rex-rank-4 · Step 1, strength 1.00, seed 0: a");
  press("Star the _Checkpoint");
  gtk_window_close(GTK_WINDOW(see("sheet")));

  press("Projects");
  press("rex-rank-4");
  show_result();
  press("_Export…");
  AWAIT(screen_says("★ Step 1") && screen_says("fp16 · "));
  press("_Save…");
  save_as(at("chosen.safetensors"));
  AWAIT(find("export-dialog") == NULL);

  g_autofree char *checkpoint = graft_run_checkpoint_path(runs[1]->options, 1);
  assert_same_in_fp16(at("chosen.safetensors"), checkpoint);
}
