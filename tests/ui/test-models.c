/* Journeys through the catalogue, the goals and an edit from pairs. */
#include "journey.h"

#include "base/format.h"
#include "models/catalogue.h"
#include "train/setup/defaults.h"

#include <glib/gstdio.h>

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
      if ((*family)->policy == NULL)
        g_assert_cmpstr(options->layers, ==, "attention-mlp");
    }
    for (const GraftCatalogueExtras *extras = (*family)->extras;
         extras != NULL && extras->id != NULL; extras++) {
      g_assert_true(graft_catalogue_family_of(extras->id) == *family);
      g_assert_true(extras->preview_model == NULL ||
                    graft_catalogue_find(extras->preview_model)->flags & GRAFT_MODEL_DISTILLED);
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
  see("FLUX.2");
  g_assert_true(screen_says("Apache 2.0 · FLUX Non-Commercial") && screen_says("The CPU has"));
  g_assert_true(g_str_has_suffix(settled_draft()->options->model, "stable-diffusion-v1-5"));
  g_assert_false(screen_says("a poor base"));
  press("FLUX.2");
  see("FLUX.2 dev");
  g_assert_true(screen_says("FLUX Non-Commercial · Gated"));
  type("search-models", "/");
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    for (const GraftCatalogueEntry *entry = (*family)->catalogue; entry->id != NULL; entry++)
      if (!(entry->flags & GRAFT_MODEL_ROBOT))
        see(entry->id);
  g_assert_true(screen_says("a poor base"));

  /* A model's preset applies before any of its files has come. */
  press("Tongyi-MAI/Z-Image");
  g_assert_cmpint(settled_draft()->options->warmup, ==, 100);
  type("search-models", "");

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

static gboolean
is_local(const char *name)
{
  return gtk_widget_is_ancestor(see(name), see("local-models"));
}

JOURNEY(searching_the_catalogue)
{
  for (int i = 1; i <= 8; i++)
    install_file(format("checkpoints/mix-%d.safetensors", i));
  press("_New Project");
  press("Model");
  g_assert_true(is_local("Practice model") && is_local("More Models") && !is_local("FLUX.2"));
  g_assert_null(find("mix-8.safetensors"));
  look("catalogue", window());

  type("search-models", "MIX 8");
  AWAIT(find("mix-8.safetensors") != NULL && find("To download") == NULL);
  type("search-models", "klein apache");
  see("FLUX.2 Klein 4B base");
  g_assert_true(find("FLUX.2 Klein 9B base") == NULL && find("More Models") == NULL);
  look("catalogue-search", window());
  press("FLUX.2 Klein 4B base");

  /* The goal still counts. */
  type("search-models", "dreamzero");
  see("No model for this goal matches the search.");

  /* Only the chosen model's family stays open. */
  type("search-models", "");
  see("FLUX.2 Klein 9B base");
  g_assert_true(find("Z-Image Turbo") == NULL && find("mix-8.safetensors") == NULL);
  for (int i = 1; i <= 8; i++)
    g_unlink(comfyui_path(format("checkpoints/mix-%d.safetensors", i)));
}

static const GraftOptions *
start_again(void)
{
  quit();
  launch();
  press("_New Project");
  return settled_draft()->options;
}

JOURNEY(the_last_model_is_remembered)
{
  const char *editor = write_tiny_editor(), *vae = format("%s/vae", editor);

  press("_New Project");
  set("model", "Tongyi-MAI/Z-Image");
  set("model", "practice");
  set("model", at("absent"));
  g_assert_cmpstr(start_again()->model, ==, "Tongyi-MAI/Z-Image");
  g_assert_cmpint(settled_draft()->options->warmup, ==, 100);

  /* An edit has a choice of its own, whose parts go with it. */
  press("An edit, from pairs of images");
  g_assert_true(g_str_has_suffix(settled_draft()->options->model, "klein-base-4B"));
  set("model", editor);
  set("vae", vae);
  g_assert_cmpstr(start_again()->model, ==, "Tongyi-MAI/Z-Image");
  press("An edit, from pairs of images");
  g_assert_cmpstr(settled_draft()->options->model, ==, editor);
  g_assert_cmpstr(settled_draft()->options->vae, ==, vae);
  g_assert_null(set("model", "practice")->options->vae);

  g_assert_cmpint(g_rename(editor, at("moved")), ==, 0);
  start_again();
  press("An edit, from pairs of images");
  g_assert_true(g_str_has_suffix(settled_draft()->options->model, "klein-base-4B"));
}

JOURNEY(adapters_and_twins_go_with_their_model)
{
  press("_New Project");
  press("Model");
  g_assert_true(find("use-adapter") == NULL && find("use-twin") == NULL);

  const GraftOptions *options = set("model", "Tongyi-MAI/Z-Image-Turbo")->options;
  g_assert_true(g_str_has_prefix(options->training_adapter, "ostris/zimage_turbo"));
  look("training-adapter", window());
  press("use-adapter");
  g_assert_null(settled_draft()->options->training_adapter);
  g_assert_nonnull(strstr(set("model", "Qwen/Qwen-Image-2.1")->options->training_adapter, "2.1"));

  press("use-few-step");
  g_assert_nonnull(strstr(settled_draft()->options->preview_lora, "2.1_turbo_lora"));
  look("few-step-lora", window());
  g_assert_null(set("model", "Wan-AI/Wan2.2-T2V-A14B-Diffusers")->options->preview_lora);
  press("use-few-step");
  g_assert_nonnull(strstr(settled_draft()->options->preview_lora, "wan2.2_t2v_lightx2v"));
  g_assert_true(screen_says("high_noise.safetensors") && screen_says("low_noise.safetensors"));
  look("few-step-pair", window());

  set("model", "Tongyi-MAI/Z-Image");
  g_assert_true(options->training_adapter == NULL && options->preview_model == NULL);
  g_assert_true(options->preview_lora == NULL && find("use-few-step") == NULL);
  press("Generate samples with Z-Image Turbo");
  g_assert_cmpstr(settled_draft()->options->preview_model, ==, "Tongyi-MAI/Z-Image-Turbo");

  /* A local copy has the offers of its entry, and what the user has typed stays. */
  set("training-adapter", "owner/mine");
  set("model", write_tiny_editor());
  see("Generate samples with FLUX.2 Klein 4B");
  look("distilled-twin", window());
  g_assert_null(options->preview_model);
  g_assert_cmpstr(options->training_adapter, ==, "owner/mine");
}

/* Just enough to be recognised. */
static const char *
write_flux1_fragment(void)
{
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  const char *path = at("flux1.safetensors");

  for (const char *const *layer = GRAFT_STRINGS(
         "x_embedder", "context_embedder", "proj_out", "time_text_embed.text_embedder.linear_1",
         "transformer_blocks.0.attn.norm_q", "single_transformer_blocks.0.proj_mlp");
       *layer != NULL; layer++)
    test_fill(graft_tensor_writer_add_new(file, GRAFT_SHAPE(16, 16), format("%s.weight", *layer)),
              256, 0, 1);
  g_assert_true(graft_tensor_writer_save(file, path, NULL));
  return path;
}

JOURNEY(a_model_has_rows_for_its_own_parts)
{
  const char *editor = write_tiny_editor();

  press("_New Project");
  press("Model");
  set("model", write_tiny_denoiser("klein.safetensors"));
  see("tokenizer");
  g_assert_null(find("text-encoder-2"));
  set("model", editor);
  set("tokenizer", editor);
  g_assert_true(find("text-encoder") != NULL && find("text-encoder-2") == NULL);
  set("vae", at("absent"));
  g_assert_null(find("text-encoder-2"));
  look("parts", window());

  /* Where a model cannot be opened, its denoiser tells. */
  g_assert_nonnull(graft_draft_first_problem(set("model", write_flux1_fragment())));
  see("text-encoder-2");
  set("model", install_file("unet/unknown.safetensors"));
  g_assert_null(find("text-encoder-2"));
  g_unlink(comfyui_path("unet/unknown.safetensors"));
  press("Practice model");
  g_assert_null(settled_draft()->options->tokenizer);
}

JOURNEY(a_models_problem_is_shown_once)
{
  press("_New Project");
  press("Model");

  const GraftDraft *draft = set("model", write_flux1_fragment());
  g_assert_cmpint(count_named(graft_draft_problem(draft, "text-encoder")), ==, 1);
  see("Check “Text encoder”.");
  look("part-problem", window());
  set("model", at("absent"));
  g_assert_cmpint(count_named(graft_draft_problem(draft, "model")), ==, 1);

  /* Elsewhere the row is out of sight. */
  set("images", format("%s/pictures", example));
  visit("Review");
  g_assert_cmpstr(gtk_label_get_text(GTK_LABEL(see("status"))), ==,
                  graft_draft_problem(draft, "model"));
}

JOURNEY(a_quick_and_a_full_resolution)
{
  press("_New Project");
  set("model", write_tiny_editor());
  set("images", format("%s/pictures", example));

  const GraftCheck *check = visit("Training")->check;
  GraftResolutionOffer quick = check->quick, full = check->full;
  g_autofree char *time = graft_format_duration(quick.run_seconds);

  g_assert_true(gtk_check_button_get_active(GTK_CHECK_BUTTON(see("full-resolution"))));
  g_assert_true(quick.run_seconds > 0 && full.run_seconds > 2 * quick.run_seconds);
  see("Full, at 1024 px");
  see(format("About %s", time));
  look("resolutions", window());

  /* The time that was offered is the forecast's. */
  press("Quick, at 512 px");
  g_assert_cmpstr(text_in("resolution"), ==, "512");
  g_assert_cmpfloat(graft_forecast_seconds(&check->forecast, 0, check->resolved->steps), ==,
                    quick.run_seconds);
  g_assert_cmpfloat(check->full.run_seconds, ==, full.run_seconds);

  set("resolution", "640");
  g_assert_false(gtk_check_button_get_active(GTK_CHECK_BUTTON(see("quick-resolution"))));
  press("full-resolution");
  g_assert_cmpstr(text_in("resolution"), ==, "auto");
  set("model", "practice");
  g_assert_null(find("quick-resolution"));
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
