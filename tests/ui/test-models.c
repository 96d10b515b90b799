/* Journeys through the catalogue, the goals and an edit from pairs. */
#include "journey.h"

#include "models/catalogue.h"
#include "train/setup/defaults.h"

static void
test_every_family_has_catalogue_and_presets(void)
{
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    g_assert_nonnull((*family)->catalogue[0].id);
    for (const char *const *goal = GRAFT_STRINGS("person", "object", "style", GRAFT_GOAL_EDIT);
         *goal != NULL; goal++) {
      g_autoptr(GError) error = NULL;
      g_autoptr(GraftOptions) options = graft_default_options(*goal, (*family)->name, 20, &error);

      g_assert_no_error(error);
      g_assert_true(options->sample_prompts[0] != NULL && options->warmup > 0);
    }
  }
  g_assert_cmpstr(graft_catalogue_recommend(0, 0)->title, ==, "Stable Diffusion 1.5");
  g_assert_cmpstr(graft_catalogue_recommend(0, 4000 * GRAFT_MIB)->title, ==,
                  "FLUX.2 Klein 4B base");
  g_assert_cmpstr(graft_catalogue_recommend(GRAFT_MODEL_ACTS, 0)->title, ==, "DreamZero AgiBot");
  g_assert_true(g_str_has_prefix(graft_catalogue_recommend(GRAFT_MODEL_MOVES, 0)->title, "Wan"));
  g_assert_true(graft_catalogue_recommend(GRAFT_MODEL_EDITS, 0)->flags & GRAFT_MODEL_EDITS);
}

static char *
install_file(const char *name)
{
  char *path = g_build_filename(g_get_home_dir(), "ComfyUI", "models", name, NULL);
  g_autofree char *directory = g_path_get_dirname(path);

  g_mkdir_with_parents(directory, 0700);
  g_assert_true(graft_file_write(path, "", 0, NULL));
  return path;
}

static void
test_the_catalogue(void)
{
  g_autofree char *denoiser = install_file("diffusion_models/denoiser.safetensors"),
                  *encoder = install_file("text_encoders/text_4b.safetensors");

  g_free(install_file("checkpoints/whole.safetensors"));
  g_free(install_file("unet/flux/2/klein-Q4_K_M.gguf"));
  g_free(install_file("text_encoders/qwen/text-Q8_0.gguf"));
  g_free(begin());
  press("_New Project");
  press("Model");
  see("FLUX.2 dev");
  g_assert_true(screen_says("FLUX Non-Commercial · Gated") && screen_says("The CPU has"));
  g_assert_true(g_str_has_suffix(settled_draft()->options->model, "stable-diffusion-v1-5"));
  g_assert_false(screen_says("a poor base"));
  press("Distilled and Less Common Models");
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    for (const GraftCatalogueEntry *entry = (*family)->catalogue; entry->id != NULL; entry++)
      if (!(entry->flags & GRAFT_MODEL_ACTS))
        see(entry->id);
  g_assert_true(screen_says("a poor base"));

  /* A model's preset applies before any of its files has come. */
  press("Z-Image");
  g_assert_cmpfloat(settled_draft()->options->overrides.shift, ==, 2);

  g_assert_null(find("text-encoder"));
  press("flux/2/klein-Q4_K_M.gguf");
  see("text-encoder");
  press("denoiser.safetensors");
  press("choose-text-encoder");
  see("text-Q8_0.gguf");
  press("text_4b.safetensors");
  AWAIT(g_strcmp0(settled_draft()->options->text_encoder, encoder) == 0);
  g_assert_cmpstr(settled_draft()->options->model, ==, denoiser);
  press("Practice model");
  g_assert_null(settled_draft()->options->text_encoder);

  press("Goal");
  press("An edit, from pairs of images");
  press("Model");
  g_assert_true(g_str_has_suffix(settled_draft()->options->model, "klein-base-4B"));
  g_assert_true(find("Z-Image") == NULL && find("Practice model") == NULL &&
                find("whole.safetensors") == NULL);
  see("denoiser.safetensors");
  type("model", "practice");
  AWAIT(screen_says("cannot edit images"));
  quit();
}

/* @heeded and @ignored are keys. */
static void
assert_offered(const char *const *heeded, const char *const *ignored)
{
  g_assert_cmpstr(graft_draft_problem(settled_draft(), "model"), ==, NULL);
  act("wizard", "wizard.all-options");
  for (; *heeded != NULL; heeded++)
    g_assert_true(gtk_widget_is_sensitive(see(*heeded)));
  for (; *ignored != NULL; ignored++)
    g_assert_cmpstr(gtk_widget_is_sensitive(see(*ignored)) ? *ignored : NULL, ==, NULL);
  g_assert_true(screen_says("does not use this") && screen_says("Sample references"));
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

static void
test_options_follow_the_model(void)
{
  const char *const *diffusion = GRAFT_STRINGS("clip-skip", "prediction", "zero-snr");
  const char *const *flow = GRAFT_STRINGS("timesteps", "shift", "weighting", "reference");
  g_autofree char *example = begin(), *preset = write_preset(example, ""),
                  *editor = write_tiny_editor();

  drop(preset);
  assert_offered(diffusion, flow);
  drop(editor);
  assert_offered(flow, diffusion);
  assert_offered(GRAFT_STRINGS("guidance"), GRAFT_STRINGS("embedded-guidance"));
  quit();
}

static void
set_up_edit(const char *example)
{
  g_autofree char *sources = write_pairs(example), *editor = write_tiny_editor(),
                  *images = g_build_filename(example, "pictures", NULL);

  press("_New Project");
  press("An edit, from pairs of images");
  drop(editor);
  press("Dataset");
  drop_on(see("images"), images);
  AWAIT(screen_says("Choose the folder of reference images"));
  drop_on(see("reference-images"), sources);
  AWAIT(screen_says("12 images") && screen_says("1 without a reference image"));
  see("Instruction");

  /* Another goal leaves the sources behind. */
  press("Goal");
  press("A style");
  g_assert_null(settled_draft()->options->reference_images);
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, 12);
  press("An edit, from pairs of images");
  press("Dataset");
  drop(sources);
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, 11);
}

static void
test_an_edit_from_pairs(void)
{
  g_autofree char *example = begin(), *absent = test_path("absent.png"),
                  *other = test_path("example/pictures/mushroom-05.png");

  set_up_edit(example);

  GtkSelectionModel *selection = gtk_grid_view_get_model(GTK_GRID_VIEW(see("image-grid")));
  AWAIT(count_named("pair") >= 3 && count_named("source") == 1);
  gtk_selection_model_select_item(selection, 1, TRUE);
  AWAIT(count_named("source") == 2);
  gtk_selection_model_select_item(selection, 2, TRUE);
  AWAIT(count_named("source") == 0 && screen_says("No reference image has its name"));

  press("Training");
  type("steps", "2");
  type("resolution", "32");
  graft_draft_set(settled_draft(), "sample-steps", "2");
  press("Review");
  AWAIT(screen_says("learns from 11 pairs"));
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  AWAIT(count_named("sample") == 2 && count_named("source") == 1);
  g_assert_true(screen_says("colour it") && screen_says("on the CPU"));

  /* The sample panel reads the image that it is given, so one that is missing fails. */
  show_result();
  drop_on(see("image-to-edit"), absent);
  press("_Generate");
  AWAIT(screen_says("absent.png"));
  drop_on(see("image-to-edit"), other);
  press("_Generate");
  see("_Generate");
  g_assert_true(screen_says("Try the selected checkpoint"));
  quit();
}

static void
test_the_variant_of_a_file(void)
{
  g_free(begin());

  g_autofree char *file = write_tiny_denoiser("my-klein.safetensors");
  press("_New Project");
  press("Model");
  g_assert_null(find("variant-menu"));
  type("model", file);
  AWAIT(screen_says("taken for FLUX.2 Klein distilled, because its name has “klein”"));
  choose("variant-menu", 1);
  g_assert_cmpstr(settled_draft()->options->variant, ==, "klein-base");
  g_assert_false(screen_says("taken for"));

  /* The choice was about that file. */
  press("Practice model");
  g_assert_null(settled_draft()->options->variant);
  g_assert_null(find("variant-menu"));
  quit();
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/models/every-family-has-a-catalogue-and-presets",
                  test_every_family_has_catalogue_and_presets);
  g_test_add_func("/models/the-catalogue", test_the_catalogue);
  g_test_add_func("/models/options-follow-the-model", test_options_follow_the_model);
  g_test_add_func("/models/an-edit-from-pairs", test_an_edit_from_pairs);
  g_test_add_func("/models/the-variant-of-a-file", test_the_variant_of_a_file);
  return g_test_run();
}
