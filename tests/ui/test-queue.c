/* Sweeps, the order of the queue, and seeing and changing a run's settings. */
#include "journey.h"

#include "options/preset.h"
#include "options/saved-recipes.h"

#include <glib/gstdio.h>
#include <locale.h>

#define ENDLESS "steps=100000\nsample-every=0\nresolution=32"

static GraftRun *
pending(guint position)
{
  g_autoptr(GPtrArray) runs = graft_queue_list_pending(queue());

  g_assert_cmpuint(position, <, runs->len);
  return runs->pdata[position];
}

/* @position is that of the option in the menu. */
static void
begin_sweep(const char *changes, guint position, const char *values)
{
  drop(write_preset(changes));
  settled_draft();
  act("wizard", "wizard.sweep");
  choose("sweep-option", position);
  type("sweep-values", values);
}

JOURNEY(a_sweep_trains_each_value)
{
  begin_sweep("name=rex\noutput=rex\nalpha=1\nsteps=4\nresolution=32\nsample-prompt=a;b", 1,
              "2, many");
  g_assert_true(screen_says("not “many”"));
  g_assert_false(gtk_widget_is_sensitive(see("_Queue the Runs")));
  type("sweep-values", "2, 4, 8");
  g_assert_true(screen_says("3. rex-rank-8"));
  look("sweep", see("sweep"));
  press("_Queue the Runs");

  GraftRun *runs[] = {pending(0), pending(1), pending(2)};
  for (int i = 0; i < 3; i++) {
    await_state(runs[i], GRAFT_RUN_FINISHED);
    g_assert_cmpint(runs[i]->options->rank, ==, 2 << i);
    g_assert_cmpfloat(runs[i]->options->alpha, ==, 1 << i); /* the scale stays */
  }

  press("rex-rank-2");
  press("compare-runs");
  g_assert_false(gtk_widget_is_sensitive(see("Show Side by Side")));
  press("rex-rank-4");
  press("rex-rank-8");
  press("Show Side by Side");
  AWAIT(count_named("compared-sample") == 3 && count_named("Step 4") == 4); /* with the gallery */
  g_assert_true(screen_says("Network dim (rank)") && screen_says("Network alpha"));
  g_assert_false(screen_says("Output folder") || screen_says("Batch size"));
  look("comparison", see("comparison"));
  gtk_range_set_value(GTK_RANGE(see("compared-step")), 0);
  g_assert_cmpint(count_named("Base model"), ==, 4);
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

static void
act_on(const GraftRun *run, const char *action)
{
  g_assert_true(gtk_widget_activate_action(window(), action, "^ay", run->options->output));
  linger(30);
}

static GObject *
controller_of(const char *title, GType type)
{
  GtkWidget *row = gtk_widget_get_ancestor(see(title), GTK_TYPE_LIST_BOX_ROW);
  g_autoptr(GListModel) controllers = gtk_widget_observe_controllers(row);

  for (guint i = 0;; i++) {
    g_autoptr(GObject) controller = g_list_model_get_item(controllers, i);

    if (G_OBJECT_TYPE(controller) == type)
      return g_steal_pointer(&controller);
  }
}

static void
drag_row(const char *from, const char *to)
{
  g_autoptr(GObject) source = controller_of(from, GTK_TYPE_DRAG_SOURCE),
                     target = controller_of(to, GTK_TYPE_DROP_TARGET);
  g_autoptr(GdkContentProvider) content = NULL;
  g_auto(GValue) run = G_VALUE_INIT;
  gboolean taken = FALSE;

  g_signal_emit_by_name(source, "prepare", 0.0, 0.0, &content);
  g_assert_true(gdk_content_provider_get_value(content, g_value_init(&run, GRAFT_TYPE_RUN), NULL));
  g_signal_emit_by_name(target, "drop", &run, 0.0, 0.0, &taken);
  g_assert_true(taken);
  linger(30);
}

static void
assert_seeds(const char *expected)
{
  for (guint i = 0; expected[i] != '\0'; i++)
    g_assert_cmpuint(pending(i)->options->seed, ==, expected[i] - '0');
}

JOURNEY(the_queue_is_ordered_before_it_starts)
{
  begin_sweep(ENDLESS "\nname=s\noutput=s", 4, "1 2 3");
  press("Add _Without Starting");
  AWAIT(screen_says("takes about"));
  g_assert_null(graft_queue_running(queue()));
  drag_row("s-seed-3", "s-seed-1");
  assert_seeds("312");
  drag_row("s-seed-3", "s-seed-2");
  assert_seeds("123");
  press("project-menu");
  press("Move Do_wn");
  assert_seeds("213");
  act_on(pending(0), "win.move-up");
  act_on(pending(2), "win.move-down");
  assert_seeds("213");

  act_on(pending(1), "win.edit");
  set("rank", "5");
  g_assert_true(screen_says("everything can change") && screen_says("2 → 5"));
  press("_Save Changes");
  quit();

  launch();
  assert_seeds("213");
  g_assert_cmpint(pending(1)->options->rank, ==, 5);

  /* What is started goes before what was held. */
  GraftRun *urgent = start_preset(write_preset(ENDLESS "\nname=urgent"));
  g_assert_true(graft_queue_running(queue()) == urgent);
  press("Projects");
  AWAIT(urgent->step > 2 && graft_queue_seconds_until_end(queue(), pending(3)) > 0);
  for (guint i = 1; i < 4; i++)
    g_assert_cmpfloat(graft_queue_seconds_until_end(queue(), pending(i)), >,
                      graft_queue_seconds_until_end(queue(), pending(i - 1)));
  AWAIT(screen_says("ends at about"));
  look("queue", window());
  graft_run_halt(urgent, GRAFT_RUN_STOPPED);
  await_state(urgent, GRAFT_RUN_STOPPED);
  assert_seeds("213");

  GraftRun *next = graft_queue_running(queue());
  graft_run_halt(next, GRAFT_RUN_PAUSED);
  await_state(next, GRAFT_RUN_PAUSED);
  look("projects", window());
}

JOURNEY(a_paused_run_is_edited)
{
  GraftRun *run = start_preset(write_preset(ENDLESS "\nschedule=constant\nalpha=auto"));

  AWAIT(run->step > 2);
  press("Show Settings");
  g_assert_true(gtk_widget_is_ancestor(see("0.0025"), see("learning-rate")));
  g_assert_true(find("alpha") != NULL && find("beta1") == NULL && find("_Edit") == NULL);
  look("settings", see("run-settings"));
  graft_run_halt(run, GRAFT_RUN_PAUSED);
  await_state(run, GRAFT_RUN_PAUSED);
  look("paused", window());
  type("search-settings", "beta");
  see("beta1");
  press("_Edit");

  int step = run->step;
  visit("Training");
  g_assert_false(gtk_widget_is_sensitive(see("rank")));
  type("learning-rate", "0.001");
  type("steps", "1");
  visit("Review");
  g_assert_true(screen_says("already further"));
  set("steps", format("%d", step + 2));
  set("optimizer", "prodigy");
  g_assert_false(gtk_widget_is_sensitive(see("_Save Changes")));
  set("optimizer", "adamw");
  set("validate-every", "1");
  g_assert_true(screen_says("what the remaining steps learn") &&
                screen_says("does not change what is learned"));
  look("edit", window());
  press("_Save Changes");
  quit();

  launch();
  run = newest_run();
  press("resume");
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpuint(run->history->loss.points->len, ==, step + 2);

  g_autoptr(GArray) rows = graft_metrics_read(run->options->output, G_MAXINT);
  g_assert_cmpfloat(g_array_index(rows, GraftMetric, step).learning_rate, ==, 0.0025F);
  g_assert_cmpfloat(g_array_index(rows, GraftMetric, step + 1).learning_rate, ==, 0.001F);
  AWAIT(screen_says("since the checkpoint"));
  look("notice", window());
  press("dismiss-notices");
  g_assert_false(screen_says("since the checkpoint"));
}

JOURNEY(projects_are_renamed_and_searched)
{
  for (int i = 0; i < 2; i++)
    await_state(
      start_preset(write_preset(format("steps=1\nwarmup=0\nsample-every=0\noutput=run%d", i))),
      GRAFT_RUN_FINISHED);
  act("run", "run.rename");
  type("project-title", " Größe <b> ");
  answer("_Rename");
  quit();

  launch();
  g_assert_true(count_named("project") == 2 && screen_says("Practice model · "));
  type("search-projects", "practice größe");
  g_assert_true(count_named("project") == 1 && find("Größe <b>") != NULL);
  type("search-projects", "nothing");
  see("No project matches.");
  drop(at("example/run1"));
  see("run");
  g_assert_cmpstr(newest_run()->title, ==, "Größe <b>");
}

JOURNEY(a_recipe_serves_another_dataset)
{
  g_autofree char *path = graft_saved_recipe_path("person", "Fast & small");
  g_autoptr(GraftOptions) saved = graft_options_new();

  drop(write_preset("rank=3\ntrigger=secret\nlayers=attn1\ncheckpoint-every-epochs=2"));
  settled_draft();
  act("wizard", "wizard.save-recipe");
  type("recipe-name", "../Fast");
  answer("_Save");
  answer("_Close");
  act("wizard", "wizard.save-recipe");
  type("recipe-name", "Fast & small");
  answer("_Save");
  g_assert_true(graft_preset_load(saved, path, NULL));
  g_assert_true(saved->images == NULL && saved->output == NULL && saved->trigger == NULL &&
                saved->sample_prompts[0] == NULL);

  act("wizard", "win.new");
  drop(write_concept());
  press("Fast & small");

  const GraftOptions *options = settled_draft()->options;
  g_assert_true(options->rank == 3 && options->steps == 12 && options->checkpoint_epochs == 2);
  g_assert_cmpstr(options->model, ==, "practice");
  g_assert_true(g_str_has_suffix(options->images, "/cats") && options->sample_prompts[0] != NULL);
  look("goal", window());
  press("A person");
  settled_draft();
  g_assert_true(options->rank != 3 && options->checkpoint_epochs == 0);
  press("Delete the Recipe");
  answer("_Delete");
  g_assert_false(g_file_test(path, G_FILE_TEST_EXISTS) || screen_says("Your recipes"));
}

JOURNEY(the_training_page_and_review)
{
  drop(write_preset("layers=attn1\nwarmup=50"));

  const GraftOptions *options = visit("Training")->options;
  g_assert_true(find("schedule") != NULL && find("adapter") != NULL);
  g_assert_cmpstr(text_in("warmup"), ==, "50");
  g_assert_cmpstr(text_in("epochs"), ==, "");
  g_assert_cmpstr(text_in("layers"), ==, "attn1");
  choose("layer-menu", 2);
  g_assert_true(g_str_equal(options->layers, "attention-mlp") && find("layers") == NULL);
  look("training", window());
  gtk_widget_grab_focus(see("layer-menu"));
  look("layers", window());
  press("restore-layers");
  g_assert_cmpstr(text_in("layers"), ==, "attn1");

  visit("Review");
  g_assert_true(screen_says("at a learning rate of 0.0025, it needs about"));
  g_assert_true(screen_says("The warm-up is as long"));
  look("review", window());
  while (find("warning") != NULL)
    press("Dismiss");
  type("checkpoint-every-epochs", "2");
  settled_draft();
  g_assert_false(screen_says("The warm-up is as long") ||
                 gtk_widget_is_sensitive(see("checkpoint-every")));
  see(format("%d steps", 2 * 12 / options->batch_size));
  act("wizard", "wizard.later");
  see("The queue is paused.");
  g_assert_cmpint(newest_run()->state, ==, GRAFT_RUN_QUEUED);
}

/* Half of a screen of 1366 px. */
#define NARROW 683

static void
assert_fits(const char *name)
{
  int least = 0;

  linger(100);
  gtk_widget_measure(adw_application_window_get_content(ADW_APPLICATION_WINDOW(window())),
                     GTK_ORIENTATION_HORIZONTAL, -1, &least, NULL, NULL, NULL);
  look(format("narrow-%s-%s", _("Goal"), name), window());
  g_test_message("%s needs %d px", name, least);
  g_assert_cmpint(least, <=, NARROW);
}

static void
walk_narrow_pages(void)
{
  g_settings_set(graft_settings(), "window-size", "(ii)", 360, 640);
  begin();
  drop(write_preset(ENDLESS "\nwarmup=200000\nname=a-rather-long-name-for-a-lora"));
  for (const char *const *step =
         GRAFT_STRINGS("Goal", "Model", "Dataset", "Training", "Device", "Review");
       *step != NULL; step++) {
    visit(*step);
    assert_fits(*step);
  }
  act("wizard", "wizard.later");
  assert_fits("queue");
  press("project");
  assert_fits("waiting");
  press("Continue the _Queue");

  GraftRun *run = newest_run();
  AWAIT(run->step > 0);
  assert_fits("running");
  press("_Pause");
  await_state(run, GRAFT_RUN_PAUSED);
  assert_fits("paused");
  press("Projects");
  assert_fits("projects");
  quit();
}

TEST(pages_fit_half_a_screen)
{
  walk_narrow_pages();
}

/* It comes last, since the locale stays. */
TEST(pages_fit_half_a_screen_in_german)
{
  g_setenv("LC_ALL", "de_DE.UTF-8", TRUE);
  g_unsetenv("LANGUAGE");
  if (setlocale(LC_ALL, "") == NULL)
    g_test_skip("the locale is not installed");
  else
    walk_narrow_pages();
}
