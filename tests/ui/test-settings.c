/* The wizard's settings do what they show. */
#include "journey.h"

#include "train/setup/prepare.h"
#include "wording.h"

#include <glib/gstdio.h>

static const char *
text_in(const char *name)
{
  settled_draft();
  return gtk_editable_get_text(GTK_EDITABLE(see(name)));
}

static gboolean
has_arrow(const char *key)
{
  g_autofree char *name = g_strconcat("restore-", key, NULL);
  return gtk_widget_get_opacity(see(name)) > 0;
}

static void
test_undo_returns_to_the_recommendation(void)
{
  g_autofree char *example = begin(), *images = g_build_filename(example, "pictures", NULL);

  press("_New Project");
  press("An object or an animal");
  drop(images);
  graft_draft_set(settled_draft(), "model", "stabilityai/stable-diffusion-xl-base-1.0");
  press("Training");

  GraftDraft *draft = settled_draft();
  g_autofree char *steps = g_strdup(text_in("steps"));
  g_assert_cmpstr(steps, !=, graft_option_find("steps", NULL)->fallback);
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (graft_draft_can_restore(draft, option))
      g_assert_true(g_str_equal(option->key, "images") || g_str_equal(option->key, "model"));
  g_assert_false(has_arrow("steps") || has_arrow("rank") || has_arrow("alpha"));
  type("steps", "77");
  g_assert_true(has_arrow("steps"));
  press("restore-steps");
  g_assert_cmpstr(text_in("steps"), ==, steps);
  type("steps", "many");
  g_assert_true(screen_says("“Steps” takes a whole number"));
  press("restore-steps");
  g_assert_cmpstr(text_in("steps"), ==, steps);
  g_assert_false(has_arrow("steps"));

  type("rank", "128");
  g_assert_cmpstr(text_in("alpha"), ==, "64");
  g_assert_false(has_arrow("alpha"));
  type("alpha", "1");
  type("rank", "8");
  g_assert_cmpstr(text_in("alpha"), ==, "1");
  press("restore-alpha");
  g_assert_cmpstr(text_in("alpha"), ==, "4");
  press("restore-rank");
  g_assert_cmpstr(text_in("rank"), ==, "32");
  g_assert_cmpstr(text_in("alpha"), ==, "16");

  graft_draft_set(draft, "model", "practice"); /* what was restored follows the advice again */
  g_assert_cmpstr(text_in("steps"), ==, "600");
  quit();
}

static void
test_undo_returns_to_a_loaded_preset(void)
{
  begin_with_preset("rank=8\nalpha=2");
  press("Training");
  g_assert_cmpstr(text_in("alpha"), ==, "2");
  g_assert_false(has_arrow("steps") || has_arrow("rank") || has_arrow("alpha"));
  type("rank", "16");
  g_assert_cmpstr(text_in("alpha"), ==, "4");
  press("restore-rank");
  g_assert_cmpstr(text_in("rank"), ==, "8");
  g_assert_cmpstr(text_in("alpha"), ==, "2");
  graft_draft_set_goal(settled_draft(), "style");
  g_assert_cmpstr(text_in("alpha"), ==, "2");
  quit();
}

/* Copies of the example's images, which differ by what follows their end. */
static void
write_copies(const char *example, const char *folder)
{
  for (int i = 1; i <= 12; i++) {
    g_autofree char *from = g_strdup_printf("%s/pictures/mushroom-%02d.png", example, i),
                    *to = g_strdup_printf("%s/copy-%02d.png", folder, i), *bytes = NULL;
    gsize size = 0;

    g_assert_true(g_file_get_contents(from, &bytes, &size, NULL));
    g_free(test_write(to, bytes, (gssize) size + 1));
  }
}

static void
test_holding_out_is_offered_and_shown(void)
{
  g_autofree char *example = begin(),
                  *preset = write_preset(example, "steps=264\nbatch-size=1\nresolution=32");
  g_autofree char *more = test_path("more"), *repeated = g_strconcat(more, " | repeats=2", NULL);

  write_copies(example, "more");
  drop(preset);
  GraftDraft *draft = settled_draft();
  g_assert_true(screen_says("learns from 12 images") && find("hold-out-switch") == NULL);
  graft_draft_set(draft, "concept", repeated);
  settled_draft();
  g_assert_true(screen_says("sees each image 7 to 15 times"));
  graft_draft_set(draft, "concept", more);
  settled_draft();
  g_assert_true(screen_says("learns from 24 images") && screen_says("about 11 times"));
  g_assert_false(gtk_switch_get_active(GTK_SWITCH(see("hold-out-switch"))));

  press("Hold out some images for validation");
  AWAIT(screen_says("2 more are held out"));
  g_assert_true(screen_says("learns from 22 images") && screen_says("about 12 times"));
  press("Dataset");
  AWAIT(screen_says("24 images · 2 held out"));
  press("Review");

  /* The run holds out the very images that were named. */
  g_autoptr(GHashTable) named = g_hash_table_ref(settled_draft()->check->usage.held_out);
  g_autoptr(GraftSetup) setup = graft_setup_new(draft->options, GRAFT_LOAD_SHAPES, NULL, NULL);
  const GPtrArray *items = setup->data.main->items;
  g_assert_cmpuint(items->len, ==, 24);
  for (guint i = 0; i < items->len; i++) {
    const GraftItem *item = items->pdata[i];
    g_autofree char *name = g_path_get_basename(item->image->path);

    g_assert_cmpint(item->held_out, ==, g_hash_table_contains(named, item->image->path));
    g_assert_true(!item->held_out || screen_says(name));
  }

  press("Hold out some images for validation");
  graft_draft_set(draft, "concept", "");
  graft_draft_set(draft, "class-images", more);
  settled_draft();
  g_assert_true(screen_says("12 regularisation images") && !screen_says("are held out"));
  quit();
}

static void
test_messages_name_fields(void)
{
  static const char *const cases[][2] = {
    {"Set --images to their folder.", "Set “Dataset folder” to their folder."},
    {"Lower --resolution or --batch-size.", "Lower “Resolution” or “Batch size”."},
    {"--rank 4 cannot hold it. Set --adapter lokr.",
     "“Network dim (rank): 4” cannot hold it. Set “Network type: LoKr”."},
    {"“steps” takes a number, not “rank”.", "“Steps” takes a number, not “rank”."},
    {"“/a --rank 4” is empty. Check --vae.", "“/a --rank 4” is empty. Check “VAE”."},
    {"„/a --rank“ ist leer. Prüfen Sie --vae.", "„/a --rank“ ist leer. Prüfen Sie “VAE”."},
    {"Run “graft-cli doctor --install”.", "Run “graft-cli doctor --install”."},
    {"Try --mpi=pmix in models--name.", "Try --mpi=pmix in models--name."},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autofree char *named = graft_name_fields(cases[i][0]);
    g_assert_cmpstr(named, ==, cases[i][1]);
  }

  g_autofree char *example = begin(),
                  *preset = write_preset(example, "conv-rank=4\nlayers=attention");
  drop(preset);
  GraftDraft *draft = settled_draft();
  g_assert_true(screen_says("“Conv dim (rank)” and"));
  graft_draft_set(draft, "masked-loss", "on");
  settled_draft();
  g_assert_true(screen_says("“Masked loss” is on"));
  quit();
}

static void
test_problems_are_shown_at_their_option(void)
{
  static const char *const cases[][2] = {{"resolution", "67"},
                                         {"layers", "no_such_layer"},
                                         {"masked-loss", "on"},
                                         {"masks", "/absent"},
                                         {"min-timestep", "950"}};

  begin_with_preset("max-timestep=900");
  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    graft_draft_set(settled_draft(), cases[i][0], cases[i][1]);
    g_assert_cmpstr(graft_draft_first_problem(settled_draft())->key, ==, cases[i][0]);
    graft_draft_restore(settled_draft(), graft_option_find(cases[i][0], NULL));
  }
  quit();
}

static void
test_a_concept_keeps_its_settings(void)
{
  begin_with_preset(
    "concept=pictures | reference-images=/a | reference-images=/b | captions=/c.csv");
  press("Dataset");
  press("concept");
  g_assert_cmpstr(text_in("concept-captions"), ==, "/c.csv");
  g_assert_true(screen_says("Further reference images are in “/b”"));
  type("concept-repeats", "3");
  type("concept-captions", "/d.csv");
  g_assert_true(
    g_str_has_suffix(settled_draft()->options->concepts[0],
                     "repeats=3 | reference-images=/a | reference-images=/b | captions=/d.csv"));
  gtk_window_close(GTK_WINDOW(see("sheet")));
  quit();
}

static void
test_an_edit_is_not_named_after(void)
{
  g_autofree char *example = begin(), *after = test_path("snowfall/after");

  write_copies(example, "snowfall/after");
  press("_New Project");
  press("An edit, from pairs of images");
  graft_draft_set(settled_draft(), "images", after);
  g_assert_cmpstr(settled_draft()->options->name, ==, "snowfall");
  quit();
}

static void
test_numbered_folders_bring_their_words(void)
{
  g_autofree char *example = begin(), *cats = write_concept(example);
  g_autofree char *more = g_build_filename(cats, "2_side", NULL);
  g_autofree char *image = g_build_filename(cats, "3_tabby cat", "b.png", NULL);
  g_autofree char *moved = g_build_filename(more, "b.png", NULL);

  press("_New Project");
  GraftDraft *draft = settled_draft();
  graft_draft_set(draft, "model", "practice");
  graft_draft_set(draft, "images", cats);
  settled_draft();
  g_assert_null(draft->options->trigger);
  g_assert_null(draft->options->prompt);
  g_assert_cmpstrv(draft->options->sample_prompts, GRAFT_STRINGS("tabby cat"));
  g_assert_cmpstr(graft_dataset_store_item(draft->dataset, 0)->whole, ==, "tabby cat");

  g_assert_cmpint(g_mkdir(more, 0700), ==, 0);
  g_assert_cmpint(g_rename(image, moved), ==, 0);
  graft_dataset_store_reload(draft->dataset);
  press("Review");
  AWAIT(screen_says("“side” (repeats: 2), “tabby cat” (repeats: 3)"));
  g_assert_null(graft_draft_first_problem(settled_draft()));
  g_assert_null(draft->options->trigger);
  look("numbered-folders", window());

  graft_draft_set(draft, "trigger", "zork");
  settled_draft();
  g_assert_cmpstr(graft_dataset_store_item(draft->dataset, 0)->whole, ==, "zork, side");
  quit();
}

static void
test_device_in_a_narrow_window(void)
{
  begin_with_preset("");
  press("Device");
  settled_draft();
  gtk_window_set_default_size(GTK_WINDOW(window()), 660, 700);
  AWAIT(gtk_widget_get_width(window()) <= 700);
  linger(100);
  g_assert_cmpint(gtk_widget_get_width(gtk_widget_get_ancestor(see("device"), GTK_TYPE_LIST_BOX)),
                  >, 560);
  quit();
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/settings/undo-returns-to-the-recommendation",
                  test_undo_returns_to_the_recommendation);
  g_test_add_func("/settings/undo-returns-to-a-loaded-preset",
                  test_undo_returns_to_a_loaded_preset);
  g_test_add_func("/settings/holding-out-is-offered-and-shown",
                  test_holding_out_is_offered_and_shown);
  g_test_add_func("/settings/messages-name-fields", test_messages_name_fields);
  g_test_add_func("/settings/problems-at-their-option", test_problems_are_shown_at_their_option);
  g_test_add_func("/settings/a-concept-keeps-its-settings", test_a_concept_keeps_its_settings);
  g_test_add_func("/settings/an-edit-is-not-named-after", test_an_edit_is_not_named_after);
  g_test_add_func("/settings/numbered-folders-bring-their-words",
                  test_numbered_folders_bring_their_words);
  g_test_add_func("/settings/device-in-a-narrow-window", test_device_in_a_narrow_window);
  return g_test_run();
}
