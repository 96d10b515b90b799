/* The wizard's settings do what they show. */
#include "journey.h"

#include "train/setup/prepare.h"
#include "wording.h"

#include <glib/gstdio.h>

static gboolean
has_arrow(const char *key)
{
  return gtk_widget_get_opacity(see(format("restore-%s", key))) > 0;
}

JOURNEY(undo_returns_to_the_recommendation)
{
  press("_New Project");
  press("An object or an animal");
  drop(format("%s/pictures", example));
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
}

JOURNEY(undo_returns_to_a_loaded_preset)
{
  drop(write_preset("rank=8\nalpha=2"));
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
}

/* Copies of the example's images, which differ by what follows their end. */
static void
write_copies(const char *folder)
{
  for (int i = 1; i <= 12; i++) {
    g_autofree char *bytes = NULL;
    gsize size = 0;

    g_assert_true(g_file_get_contents(format("%s/pictures/mushroom-%02d.png", example, i), &bytes,
                                      &size, NULL));
    g_free(test_write(format("%s/copy-%02d.png", folder, i), bytes, (gssize) size + 1));
  }
}

JOURNEY(holding_out_is_offered_and_shown)
{
  const char *more = at("more");

  write_copies("more");
  drop(write_preset("steps=264\nbatch-size=1\nresolution=32"));
  GraftDraft *draft = settled_draft();
  g_assert_true(screen_says("learns from 12 images") && find("hold-out-switch") == NULL);
  set("concept", format("%s | repeats=2", more));
  g_assert_true(screen_says("sees each image 7 to 15 times"));
  set("concept", more);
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
  set("class-images", more);
  g_assert_true(screen_says("12 regularisation images") && !screen_says("are held out"));
}

TEST(messages_name_fields)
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

  begin();
  drop(write_preset("conv-rank=4\nlayers=attention"));
  settled_draft();
  g_assert_true(screen_says("“Conv dim (rank)” and"));
  set("masked-loss", "on");
  g_assert_true(screen_says("“Masked loss” is on"));
  quit();
}

JOURNEY(problems_are_shown_at_their_option)
{
  static const char *const cases[][2] = {{"resolution", "67"},
                                         {"layers", "no_such_layer"},
                                         {"masked-loss", "on"},
                                         {"masks", "/absent"},
                                         {"min-timestep", "950"}};

  drop(write_preset("max-timestep=900"));
  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    graft_draft_set(settled_draft(), cases[i][0], cases[i][1]);
    g_assert_cmpstr(graft_draft_first_problem(settled_draft())->key, ==, cases[i][0]);
    graft_draft_restore(settled_draft(), graft_option_find(cases[i][0], NULL));
  }
}

JOURNEY(a_concept_keeps_its_settings)
{
  drop(
    write_preset("concept=pictures | reference-images=/a | reference-images=/b | captions=/c.csv"));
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
}

JOURNEY(an_edit_is_not_named_after)
{
  write_copies("snowfall/after");
  press("_New Project");
  press("An edit, from pairs of images");
  graft_draft_set(settled_draft(), "images", at("snowfall/after"));
  g_assert_cmpstr(settled_draft()->options->name, ==, "snowfall");
}

JOURNEY(numbered_folders_bring_their_words)
{
  const char *cats = write_concept(), *more = format("%s/2_side", cats);

  press("_New Project");
  GraftDraft *draft = settled_draft();
  graft_draft_set(draft, "model", "practice");
  set("images", cats);
  g_assert_null(draft->options->trigger);
  g_assert_null(draft->options->prompt);
  g_assert_cmpstrv(draft->options->sample_prompts, GRAFT_STRINGS("tabby cat"));
  g_assert_cmpstr(graft_dataset_store_item(draft->dataset, 0)->whole, ==, "tabby cat");

  g_assert_cmpint(g_mkdir(more, 0700), ==, 0);
  g_assert_cmpint(g_rename(format("%s/3_tabby cat/b.png", cats), format("%s/b.png", more)), ==, 0);
  graft_dataset_store_reload(draft->dataset);
  press("Review");
  AWAIT(screen_says("“side” (repeats: 2), “tabby cat” (repeats: 3)"));
  g_assert_null(graft_draft_first_problem(settled_draft()));
  g_assert_null(draft->options->trigger);
  look("numbered-folders", window());

  set("trigger", "zork");
  g_assert_cmpstr(graft_dataset_store_item(draft->dataset, 0)->whole, ==, "zork, side");
}

JOURNEY(device_in_a_narrow_window)
{
  drop(write_preset(""));
  visit("Device");
  gtk_window_set_default_size(GTK_WINDOW(window()), 660, 700);
  AWAIT(gtk_widget_get_width(window()) <= 700);
  linger(100);
  g_assert_cmpint(gtk_widget_get_width(gtk_widget_get_ancestor(see("device"), GTK_TYPE_LIST_BOX)),
                  >, 560);
}
