/* Goes through every page and saves an image of each, for people to look at.
 *
 *   tour FOLDER WIDTH HEIGHT light|dark [MODEL|dataset]
 *
 * With a model, which needs no weights, it only shows the catalogue and that model's forecast.
 * With "dataset", it shows the tools of the dataset page.
 */
#include "journey.h"

#include "tools/example.h"

static const char *folder;

static void
shoot(const char *name, GtkWidget *widget)
{
  save_screenshot(widget, format("%s/%s.png", folder, name));
}

static void
shoot_and_close(const char *name, const char *dialog)
{
  shoot(name, see(dialog));
  gtk_window_close(GTK_WINDOW(gtk_widget_get_root(see(dialog))));
}

static void
tour_wizard(const char *images)
{
  press("_New Project");
  shoot("goal", window());
  visit("Review");
  shoot("review-problem", window());
  press("Dataset");
  shoot("dataset-empty", window());
  visit("Model");
  shoot("catalogue", window());

  const char *klein = write_tiny_denoiser("flux-2-klein-4b.safetensors");
  type("model", klein);

  GtkWidget *page = gtk_widget_get_ancestor(see("variant-menu"), GTK_TYPE_SCROLLED_WINDOW);
  linger(300);
  gtk_adjustment_set_value(gtk_scrolled_window_get_vadjustment(GTK_SCROLLED_WINDOW(page)),
                           G_MAXINT);
  shoot("variant", window());
  press("Practice model");
  settled_draft();
  shoot("model", window());
  graft_window_open(GRAFT_WINDOW(window()), images);
  type("trigger", "mushroom");
  settled_draft();
  press("Training");
  type("rank", "a lot");
  shoot("training", window());
  type("rank", "16");
  visit("Device");
  shoot("device", window());
  if (find("Use the _CPU") != NULL)
    press("Use the _CPU");
  press("Review");
  shoot("review", window());
  act("wizard", "wizard.all-options");
  shoot_and_close("options", "sheet");
}

static void
tour_run(void)
{
  press("_Start Training");
  shoot("run-starting", window());
  AWAIT(newest_run()->step >= 530);
  shoot("run", window());
  gtk_window_close(GTK_WINDOW(window()));
  shoot("quit", see("question"));
  answer("_Cancel");
  AWAIT(newest_run()->state == GRAFT_RUN_FINISHED);
  press("sample");
  press("compare");
  shoot_and_close("viewer", "sheet");
  show_result();
  press("_Generate");
  see("_Generate");
  shoot("result", window());
}

static void
tour_edit(const char *images)
{
  const char *references = write_pairs(), *editor = write_tiny_editor();

  gtk_widget_activate_action(window(), "win.new", NULL);
  press("An edit, from pairs of images");
  visit("Model");
  shoot("edit-model", window());
  drop(editor);
  press("Dataset");
  drop(references);
  shoot("edit-folders", window());
  drop(images);
  graft_draft_set(settled_draft(), "resolution", "64");
  set("steps", "4");
  shoot("edit-dataset", window());
  act("wizard", "wizard.all-options");
  shoot_and_close("edit-options", "sheet");
  visit("Review");
  shoot("edit-review", window());
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  shoot("edit-run", window());
  press("sample");
  shoot_and_close("edit-viewer", "sheet");
  show_result();
  press("_Generate");
  see("_Generate");
  shoot("edit-result", window());
}

static void
tour_switching(void)
{
  const char *cats = write_concept();

  gtk_widget_activate_action(window(), "win.paste", NULL);
  type("pasted", "accelerate launch train_dreambooth_lora.py --mixed_precision=fp16 \\\n"
                 "  --instance_data_dir=Pictures/pictures --instance_prompt='a mushroom' \\\n"
                 "  --num_train_epochs=20 --lr_scheduler=piecewise_constant --push_to_hub");
  shoot("import-paste", see("sheet"));
  press("_Import");
  shoot("import", see("C_ontinue"));
  press("C_ontinue");
  graft_draft_set(settled_draft(), "model", "practice");
  graft_draft_set(settled_draft(), "resolution", "auto");
  press("Dataset");
  press("concept");
  drop_on(see("concepts"), cats);
  settled_draft();
  shoot_and_close("concepts", "sheet");
  gtk_selection_model_select_item(gtk_grid_view_get_model(GTK_GRID_VIEW(see("image-grid"))), 12,
                                  TRUE);
  shoot("concept-images", window());
  press("Training");
  shoot("epochs", window());
  drop(write_preset(OVERTRAINING));
  answer("_Discard");
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  shoot("overtrained", window());
  press("Show the _Best");
  shoot("best", window());
  show_view("images");
  shoot("image-losses", window());
}

static void
tour_dataset(void)
{
  static const double strokes[][4] = {{0.28, 0.65, 0.33, 0.49}, {0.33, 0.49, 0.44, 0.42},
                                      {0.44, 0.42, 0.56, 0.48}, {0.56, 0.48, 0.61, 0.6},
                                      {0.61, 0.6, 0.28, 0.65},  {0.36, 0.55, 0.55, 0.52},
                                      {0.43, 0.68, 0.44, 0.85}, {0.48, 0.68, 0.48, 0.85}};
  const char *scenes = format("%s/Pictures/toadstool", g_get_home_dir());

  write_scenes(scenes);
  press("_New Project");
  press("Dataset");
  drop(scenes);
  type("trigger", "sks");
  settled_draft();
  press("Review Images…");
  press("Look for _outliers and cropped copies too");
  shoot("dataset-review", see("question"));
  answer("_Review");
  settled_draft();
  press("Dismiss");
  select_images(5, 1);
  press("exclude");
  select_images(1, 1);
  press("C_rop");
  drag_on_canvas(0.2, 0.25, 0.8, 0.95);
  shoot("crop", window());
  press("_Mask");
  for (gsize i = 0; i < G_N_ELEMENTS(strokes); i++)
    drag_on_canvas(strokes[i][0], strokes[i][1], strokes[i][2], strokes[i][3]);
  shoot("mask", window());
  press("_Grid");
  select_images(3, 1);
  settled_draft();
  shoot("dataset", window());
  press("Caption…");
  shoot("captioner", see("question"));
  answer("_Cancel");
}

static void
tour(void)
{
  const char *images = format("%s/Pictures/pictures", g_get_home_dir());
  g_autoptr(GraftOptions) broken = graft_options_new();

  example = format("%s/Pictures", g_get_home_dir());
  g_free(graft_example_write(example, NULL));
  shoot("home-empty", window());
  tour_switching();
  press("Projects");
  tour_wizard(images);
  tour_run();

  graft_options_set_key(broken, "output", format("%s/Graft/holiday", g_get_home_dir()), NULL);
  graft_options_set_key(broken, "images", "/media/camera", NULL);

  g_autoptr(GraftRun) failing = graft_run_new(broken);
  graft_queue_add(queue(), failing);
  press("Projects");
  shoot("home", window());
  act("home", "app.preferences");
  press("Caches");
  shoot_and_close("caches", "sheet");
  press("project");
  shoot("run-failed", window());
  act("run", "win.shortcuts");
  shoot_and_close("shortcuts", "sheet");
  tour_edit(images);
}

static void
tour_forecast(const char *model)
{
  press("_New Project");
  press("Model");
  press("Practice model");
  settled_draft();
  shoot("catalogue", window());
  graft_draft_set(settled_draft(), "model", model);
  visit("Device");
  shoot("device", window());
  type("vram", "1.5");
  settled_draft();
  shoot("device-short", window());
  act("wizard", "app.preferences");
  press("Caches");
  shoot_and_close("caches", "sheet");
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_return_val_if_fail(argc == 5 || argc == 6, EXIT_FAILURE);
  folder = argv[1];
  g_settings_set(graft_settings(), "window-size", "(ii)", (int) g_ascii_strtoll(argv[2], NULL, 10),
                 (int) g_ascii_strtoll(argv[3], NULL, 10));
  launch();
  adw_style_manager_set_color_scheme(adw_style_manager_get_default(),
                                     g_str_equal(argv[4], "dark") ? ADW_COLOR_SCHEME_FORCE_DARK
                                                                  : ADW_COLOR_SCHEME_FORCE_LIGHT);
  if (argc == 6 && g_str_equal(argv[5], "dataset"))
    tour_dataset();
  else if (argc == 6)
    tour_forecast(argv[5]);
  else
    tour();
  quit();
  return EXIT_SUCCESS;
}
