/* Journeys through the catalogue, the goals and an edit from pairs. */
#include "journey.h"

#include "models/catalogue.h"
#include "train/setup/defaults.h"

TEST(every_family_has_catalogue_and_presets)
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
  g_assert_cmpstr(graft_catalogue_recommend(GRAFT_MODEL_ROBOT, 0)->title, ==, "DreamZero AgiBot");
  g_assert_true(g_str_has_prefix(graft_catalogue_recommend(GRAFT_MODEL_VIDEO, 0)->title, "Wan"));
  g_assert_true(graft_catalogue_recommend(GRAFT_MODEL_EDITS, 0)->flags & GRAFT_MODEL_EDITS);
}

TEST(the_catalogue)
{
  const char *denoiser = install_file("diffusion_models/denoiser.safetensors"),
             *encoder = install_file("text_encoders/text_4b.safetensors");

  install_file("checkpoints/whole.safetensors");
  install_file("unet/flux/2/klein-Q4_K_M.gguf");
  install_file("text_encoders/qwen/text-Q8_0.gguf");
  begin();
  press("_New Project");
  press("Model");
  see("FLUX.2 dev");
  g_assert_true(screen_says("FLUX Non-Commercial · Gated") && screen_says("The CPU has"));
  g_assert_true(g_str_has_suffix(settled_draft()->options->model, "stable-diffusion-v1-5"));
  g_assert_false(screen_says("a poor base"));
  press("Distilled and Less Common Models");
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    for (const GraftCatalogueEntry *entry = (*family)->catalogue; entry->id != NULL; entry++)
      if (!(entry->flags & GRAFT_MODEL_ROBOT))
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

/* @used and @ignored are keys. */
static void
assert_offered(const char *const *used, const char *const *ignored)
{
  g_assert_cmpstr(graft_draft_problem(settled_draft(), "model"), ==, NULL);
  act("wizard", "wizard.all-options");
  for (; *used != NULL; used++)
    g_assert_true(gtk_widget_is_sensitive(see(*used)));
  for (; *ignored != NULL; ignored++)
    g_assert_cmpstr(gtk_widget_is_sensitive(see(*ignored)) ? *ignored : NULL, ==, NULL);
  g_assert_true(screen_says("does not use this") && screen_says("Sample references"));
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

JOURNEY(options_follow_the_model)
{
  const char *const *diffusion = GRAFT_STRINGS("clip-skip", "prediction", "zero-snr");
  const char *const *flow = GRAFT_STRINGS("timesteps", "shift", "weighting", "reference");
  const char *editor = write_tiny_editor();

  drop(write_preset(""));
  assert_offered(diffusion, flow);
  drop(editor);
  assert_offered(flow, diffusion);
  assert_offered(GRAFT_STRINGS("guidance"), GRAFT_STRINGS("embedded-guidance"));
}

static void
set_up_edit(void)
{
  const char *references = write_pairs(), *editor = write_tiny_editor();

  press("_New Project");
  press("An edit, from pairs of images");
  drop(editor);
  press("Dataset");
  drop_on(see("images"), format("%s/pictures", example));
  AWAIT(screen_says("Choose the folder of reference images"));
  drop_on(see("reference-images"), references);
  AWAIT(screen_says("12 images") && screen_says("1 without a reference image"));
  see("Instruction");

  /* Another goal leaves the references behind. */
  press("Goal");
  press("A style");
  g_assert_null(settled_draft()->options->reference_images);
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, 12);
  press("An edit, from pairs of images");
  press("Dataset");
  drop(references);
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, 11);
}

JOURNEY(an_edit_from_pairs)
{
  set_up_edit();

  GtkSelectionModel *selection = gtk_grid_view_get_model(GTK_GRID_VIEW(see("image-grid")));
  AWAIT(count_named("pair") >= 3 && count_named("reference-image") == 1);
  gtk_selection_model_select_item(selection, 1, TRUE);
  AWAIT(count_named("reference-image") == 2);
  gtk_selection_model_select_item(selection, 2, TRUE);
  AWAIT(count_named("reference-image") == 0 && screen_says("No reference image has its name"));

  press("Training");
  type("steps", "2");
  type("resolution", "32");
  graft_draft_set(settled_draft(), "sample-steps", "2");
  press("Review");
  AWAIT(screen_says("learns from 11 pairs"));
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  AWAIT(count_named("sample") == 2 && count_named("reference-image") == 1);
  g_assert_true(screen_says("colour it") && screen_says("on the CPU"));

  /* The sample panel reads the image that it is given, so one that is missing fails. */
  show_result();
  drop_on(see("image-to-edit"), at("absent.png"));
  press("_Generate");
  AWAIT(screen_says("absent.png"));
  drop_on(see("image-to-edit"), at("example/pictures/mushroom-05.png"));
  press("_Generate");
  see("_Generate");
  g_assert_true(screen_says("Try the selected checkpoint"));
}

JOURNEY(the_variant_of_a_file)
{
  const char *file = write_tiny_denoiser("my-klein.safetensors");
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
}
