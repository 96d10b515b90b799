/* Journeys through the forecast, the toggles and the caches. */
#include "journey.h"

#include "base/format.h"
#include "dataset/cache-space.h"

static void
open_device_step(const char *changes)
{
  begin_with_preset(changes);
  press("Device");
  settled_draft();
}

/* The text after the label @title in the forecast. */
static const char *
figure(const char *title)
{
  return gtk_label_get_text(GTK_LABEL(gtk_widget_get_next_sibling(see(title))));
}

/* What the row of @key says that auto chose. */
static const char *
chosen(const char *key)
{
  GtkWidget *meaning = gtk_widget_get_prev_sibling(see(key));
  return gtk_widget_get_visible(meaning) ? gtk_label_get_text(GTK_LABEL(meaning)) : NULL;
}

static void
set_budget(const char *key, guint64 bytes)
{
  type(key, graft_format_double((double) bytes / (1 << 30)).text);
  settled_draft();
}

static void
test_the_forecast_follows_the_budget(void)
{
  open_device_step("resolution=512\nsample-every=0\nsteps=500");

  const GraftForecast *forecast = &settled_draft()->check->forecast;
  g_autofree char *duration = graft_format_duration(500 * forecast->times[0].seconds);

  see("Estimated time");
  g_assert_cmpstr(figure("All steps"), ==, duration);

  const GraftPhaseNeeds *saving = &forecast->phases[GRAFT_PHASE_SAVING];
  g_autofree char *ram = g_format_size_full(saving->ram, G_FORMAT_SIZE_IEC_UNITS),
                  *disk = g_format_size_full(saving->disk, G_FORMAT_SIZE_IEC_UNITS),
                  *needs = g_strdup_printf("%s · %s", ram, disk);
  g_assert_cmpstr(figure("Saving"), ==, needs);
  g_assert_null(find(graft_phase_title(GRAFT_PHASE_SAMPLING)));
  g_assert_true(g_str_has_prefix(figure("Checkpointed blocks"), "0 of"));
  for (const char *const *key =
         GRAFT_STRINGS("cache-latents", "cache-text", "offload-encoders", "offload-weights",
                       "offload-activations", "recompute");
       *key != NULL; key++)
    g_assert_cmpstr(chosen(*key), ==, g_str_has_prefix(*key, "cache") ? "On" : "Off");

  set_budget("ram", forecast->ram.total - forecast->ram.arena / 4);
  g_assert_cmpstr(chosen("recompute"), ==, "On");
  g_assert_false(g_str_has_prefix(figure("Checkpointed blocks"), "0 of"));
  g_assert_null(graft_draft_first_problem(settled_draft()));

  graft_draft_set(settled_draft(), "recompute", "off");
  g_assert_cmpstr(graft_draft_first_problem(settled_draft())->key, ==, "ram");
  g_assert_true(screen_says("but only") &&
                screen_says("It would fit with “Gradient checkpointing: Automatic”"));
  g_assert_null(find("Estimated time"));
  press("Review");
  g_assert_false(gtk_widget_is_sensitive(see("_Start Training")));
  press("S_how");
  see("offload-weights");
  quit();
}

static void
test_measured_steps_replace_the_estimate(void)
{
  g_autofree char *example = begin(),
                  *preset = write_preset(example, "steps=5000\nsample-steps=50");
  GraftRun *run = start_preset(preset);

  AWAIT(screen_says("left by estimate"));
  g_assert_cmpint(run->step, ==, 0);
  AWAIT(run->step > 0 && screen_says("about"));
  g_assert_false(screen_says("by estimate"));
  press("_Stop");
  await_state(run, GRAFT_RUN_STOPPED);
  quit();
}

static void
test_the_caches(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, "steps=3\nsample-every=0");

  await_state(start_preset(preset), GRAFT_RUN_FINISHED);

  guint64 bytes = graft_cache_measure().encoded;
  g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
  press("Projects");
  act("home", "win.caches");
  see(size);
  type("cache-limit", "plenty");
  press("_Apply");
  AWAIT(screen_says("is not a size"));

  type("cache-limit", graft_format_double(0.5 * (double) bytes / (1 << 30)).text);
  press("_Apply");
  AWAIT(find(size) == NULL);
  g_assert_cmpuint(graft_cache_measure().encoded, <=, bytes / 2);
  g_assert_cmpuint(graft_cache_measure().encoded, >, 0);
  press("C_lear the Caches");
  AWAIT(graft_cache_measure().entries == 0);
  quit();
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/memory/budget", test_the_forecast_follows_the_budget);
  g_test_add_func("/memory/estimate", test_measured_steps_replace_the_estimate);
  g_test_add_func("/memory/caches", test_the_caches);
  return g_test_run();
}
