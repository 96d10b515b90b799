/* Journeys through the forecast, the toggles and the caches. */
#include "journey.h"

#include "base/format.h"
#include "dataset/cache-space.h"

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

JOURNEY(the_forecast_follows_the_budget)
{
  drop(write_preset("resolution=512\nsample-every=0\nsteps=500"));
  visit("Device");

  const GraftForecast *forecast = &settled_draft()->check->forecast;
  g_autofree char *duration = graft_format_duration(500 * forecast->times[0].seconds);

  see("Estimated time");
  g_assert_cmpstr(figure("All steps"), ==, duration);

  const GraftPhaseNeeds *saving = &forecast->phases[GRAFT_PHASE_SAVING];
  g_autofree char *ram = graft_format_size(saving->ram), *disk = graft_format_size(saving->disk);
  g_assert_cmpstr(figure("Saving"), ==, format("%s · %s", ram, disk));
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
}

JOURNEY(a_missing_forecast_is_explained)
{
  drop(write_preset(""));
  visit("Device");
  set("model", at("absent"));
  see("The model cannot be loaded");
  set("model", "");
  see("The forecast needs a model");
}

JOURNEY(measured_steps_replace_the_estimate)
{
  GraftRun *run = start_preset(write_preset("steps=5000\nsample-steps=50"));

  AWAIT(screen_says("left by estimate"));
  g_assert_cmpint(run->step, ==, 0);
  AWAIT(run->step > 0 && screen_says("about"));
  g_assert_false(screen_says("by estimate"));
  press("_Stop");
  await_state(run, GRAFT_RUN_STOPPED);
}

JOURNEY(the_caches)
{
  await_state(start_preset(write_preset("steps=3\nsample-every=0")), GRAFT_RUN_FINISHED);

  guint64 bytes = graft_cache_measure().encoded;
  g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
  press("Projects");
  act("home", "app.preferences");
  press("Caches");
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
}
