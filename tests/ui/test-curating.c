/* Preparing a dataset in the window: culling, cropping, captioning and masking. */
#include "journey.h"

#include "runs/manifest.h"

#include <glib/gstdio.h>

#define PHOTOS 8

/* The example's images without their captions, enlarged with sharp edges, and one of them twice. */
static const char *
write_photos(void)
{
  GraftSize size = {240, 160, 0};
  g_autoptr(GraftImage) image = graft_image_new(size);

  g_mkdir_with_parents(at("rex"), 0700);
  for (int i = 0; i < PHOTOS; i++) {
    g_autoptr(GraftImage) drawn = graft_image_load(
      format("%s/pictures/mushroom-%02d.png", example, i % (PHOTOS - 1) + 1), 0, NULL, NULL);

    for (gsize p = 0; p < graft_size_pixels(size); p++) {
      gsize x = p % size.width * drawn->size.width / size.width,
            y = p / size.width * drawn->size.height / size.height;

      memcpy(image->pixels + 3 * p, drawn->pixels + 3 * (y * drawn->size.width + x), 3);
    }
    g_assert_true(graft_image_save_png(image, at(format("rex/%d.png", i)), NULL));
  }
  return at("rex");
}

static GraftDatasetItem *
item_now(guint index)
{
  return graft_dataset_store_item(graft_wizard_draft(GRAFT_WIZARD(see("wizard")))->dataset, index);
}

static GraftDatasetItem *
item(guint index)
{
  settled_draft();
  return item_now(index);
}

static void
start_project(const char *folder)
{
  press("_New Project");
  press("Model");
  press("Practice model");
  drop(folder);
  settled_draft();
}

static void
assert_text(const char *name, const char *expected)
{
  settled_draft();

  g_autofree char *text = graft_file_read_text(at(name), GRAFT_MIB, NULL);
  g_assert_cmpstr(text, ==, expected);
}

/* At shares of its width and height. */
static int
mask_level(const char *name, double x, double y)
{
  settled_draft();

  g_autoptr(GraftImage) mask = graft_image_load(at(name), 0, NULL, NULL);
  g_assert_true(graft_size_equal(mask->size, (GraftSize){240, 160, 0}));
  return mask->pixels[3UL * ((int) (y * 160) * 240 + (int) (x * 240))];
}

static void
cull(void)
{
  AWAIT(screen_says("1 image repeats another"));
  press("Compare");
  AWAIT(count_shown() == 2);
  press("Keep the Best");
  AWAIT(screen_says("2 shown · 8 images · 1 excluded"));
  g_assert_true(item(7)->curation.is_excluded && !item(0)->curation.is_excluded);
  filter("filter", "");

  select_images(4, 3);
  press("E_xclude 3");
  AWAIT(screen_says("4 excluded"));
  press("Undo");
  AWAIT(screen_says("1 excluded"));
  select_images(5, 1);
  press("_View");
  press("Next Image");
  AWAIT(find("7 of 8") && find("6.png"));
  press("E_xclude");
  see("Excluded");
  act("canvas", "dataset.reload");
  settled_draft();
  AWAIT(find("7 of 8") && find("6.png"));
  press("_Grid");
  filter("filter", "included");
  AWAIT(count_shown() == 6);
}

static void
crop(void)
{
  select_images(0, 1);
  press("C_rop");
  drag_on_canvas(1, 0.5, 0.68, 0.5);
  g_assert_cmpmem(&item(0)->curation.crop, sizeof(GraftRect), (&(GraftRect){0, 0, 160, 160}),
                  sizeof(GraftRect));
  drag_on_canvas(0.3, 0.5, 0.3 + 1 / 6.0, 0.5);
  g_assert_cmpint(item(0)->curation.crop.left, ==, 40);
  see("Cropped to 160 × 160, trained at 64 × 64");

  act("canvas", "dataset.next");
  drag_on_canvas(0.8, 0.9, 0.3, 0.2);
  g_assert_cmpint(item(1)->curation.crop.left + item(1)->curation.crop.width, ==, 192);
  press("Remove the Crop");
  g_assert_cmpint(item(1)->curation.crop.width, ==, 0);
  press("Undo");
}

static void
type_captions(void)
{
  select_images(0, 1);
  type("caption", "a toadstool");
  press_key("caption", GDK_KEY_Return);
  type("caption", "a red one, close-up");
  press_key("caption", GDK_KEY_Return);
  assert_text("rex/0.txt", "a toadstool\n");
  see("2.png");

  press("_Grid");
  select_images(0, 2);
  act("caption-tools", "captions.add-tags");
  see("The 2 selected images");
  type("tags", "Close-up, outdoors");
  answer("_Add");
  assert_text("rex/0.txt", "a toadstool, Close-up, outdoors\n");
  act("caption-tools", "captions.remove-tags");
  type("tags", "close-up");
  answer("_Remove");
  assert_text("rex/1.txt", "a red one, outdoors\n");
  assert_text("rex/2.txt", NULL);
}

static void
paint(void)
{
  select_images(0, 1);
  press("_Mask");
  drag_on_canvas(0.3, 0.5, 0.7, 0.5);
  g_assert_cmpint(mask_level("rex/0-masklabel.png", 0.5, 0.5), ==, 255);
  g_assert_cmpint(mask_level("rex/0-masklabel.png", 0.5, 0.1), ==, 0);
  press("Eraser: Paint What Is Ignored");
  drag_on_canvas(0.5, 0.2, 0.5, 0.8);
  g_assert_cmpint(mask_level("rex/0-masklabel.png", 0.5, 0.5), ==, 0);
  press("Invert the Mask");
  g_assert_cmpint(mask_level("rex/0-masklabel.png", 0.3, 0.5), ==, 0);
  g_assert_cmpint(mask_level("rex/0-masklabel.png", 0.5, 0.1), ==, 255);
  for (int i = 0; i < 3; i++)
    press("Undo");
  g_assert_false(item(0)->mask != NULL || graft_path_exists(at("rex"), "0-masklabel.png"));
  press("Redo");
  g_assert_cmpint(mask_level("rex/0-masklabel.png", 0.5, 0.5), ==, 255);
  press("_Grid");
}

/* The command line gets the project from another place, and with an image renamed. */
static void
train_and_compare(guint images)
{
  const char *preset = at("rex.graft");

  set("steps", "8");
  set("rank", "2");
  set("sample-every", "0");
  graft_wizard_save_as(GRAFT_WIZARD(see("wizard")), preset);
  visit("Review");
  AWAIT(screen_says(format("learns from %u images", images)));
  g_assert_cmpint(settled_draft()->check->resolved->masking, ==, GRAFT_MASKING_ON);
  press("_Start Training");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  g_assert_cmpint(g_rename(at("rex/6.png"), at("rex/six.png")), ==, 0);
  g_assert_cmpint(g_rename(at("rex"), at("moved")), ==, 0);
  assert_command_line_agrees(format("graft-cli train '%s' --images '%s'", preset, at("moved")),
                             newest_run());
  g_assert_cmpint(g_rename(at("moved"), at("rex")), ==, 0);
}

JOURNEY(from_photos_to_a_lora)
{
  start_project(write_photos());
  cull();
  crop();
  type_captions();
  act("caption-tools", "captions.command");
  press("The 6 images that are shown, out of 8");
  type("command", "basename {} .png");
  answer("_Run");
  AWAIT(screen_says("4 captions were written"));
  assert_text("rex/2.txt", "2\n");
  paint();
  train_and_compare(6);

  act("run", "win.new");
  press("Dataset");
  drop(at("rex"));
  settled_draft();
  filter("order", "loss");

  g_autoptr(GPtrArray) ranking = graft_manifest_read_losses(newest_run()->options->output);
  g_assert_cmpfloat(shown_image(0)->loss, ==,
                    ((GraftManifestEntry *) ranking->pdata[0])->loss.relative_loss);
  for (guint i = 1; i < PHOTOS; i++)
    g_assert_cmpfloat(shown_image(i)->loss, <=, shown_image(i - 1)->loss);
  g_assert_true(g_str_has_suffix(shown_image(PHOTOS - 1)->path, "six.png")); /* it was never seen */
}

static void
write_blurred_copy(const char *from, const char *to)
{
  g_autoptr(GraftImage) image = graft_image_load(from, 0, NULL, NULL);
  GraftSize sizes[] = {{15, 10, 0}, image->size};
  g_autofree float *values = g_new(float, 3 * graft_size_pixels(image->size));

  for (int i = 0; i < 2; i++) {
    graft_image_crop(image, (GraftCrop){.scaled = sizes[i], .size = sizes[i]}, values);
    graft_image_unref(image);
    image = graft_image_from_floats(values, sizes[i]);
  }
  g_assert_true(graft_image_save_png(image, to, NULL));
}

JOURNEY(offline_the_page_says_what_is_missing)
{
  const char *folder = write_photos();

  write_blurred_copy(at("rex/3.png"), at("rex/blurred.png"));
  g_settings_set_string(graft_settings(), "captioner", "smolvlm");
  start_project(folder);
  press("Caption…");
  AWAIT(screen_says("Apache 2.0) is downloaded from Hugging Face first"));
  answer("Ca_ption");
  AWAIT(screen_says("SmolVLM 256M (") && screen_says("is not on this computer yet"));
  press("Auto-Mask…");
  answer("Ma_ke Masks");
  AWAIT(screen_says("DINOv2 Small (") && screen_says("is not on this computer yet"));
  press("Review Images…");
  answer("_Review");
  AWAIT(screen_says("were not looked for") && screen_says("1 blurred"));
  press("Read the Folder Again");
  settled_draft();
  filter("filter", "blurred");
  AWAIT(count_shown() == 1 && screen_says("No part of it is in focus"));
}

static void
caption_automatically(void)
{
  press("Caption…");
  AWAIT(screen_says("is on this computer"));
  type("class-word", "mushroom");
  press("The 6 images that are shown, out of 8");
  answer("Ca_ption");
  AWAIT(*item_now(2)->caption.text != '\0');
  g_assert_cmpstr(item_now(5)->caption.text, ==, ""); /* they appear as they are made */
  AWAIT(screen_says("4 captions were written"));
  assert_text("rex/0.txt", "a toadstool, outdoors\n");
  assert_text("rex/5.txt", format("%s\n", item(5)->caption.text));
  assert_text("rex/6.txt", NULL);
  press("Undo All");
  assert_text("rex/5.txt", NULL);
  press("Redo");
}

/* The mushrooms stand in the middle of a plain background. */
static void
mask_automatically(void)
{
  select_images(1, 1);
  press("_Mask");
  press("Select With a Click");
  drag_on_canvas(0.03, 0.05, 0.03, 0.05);
  AWAIT(item_now(1)->mask != NULL);
  g_assert_cmpint(mask_level("rex/1-masklabel.png", 0.03, 0.05), ==, 255);
  g_assert_cmpint(mask_level("rex/1-masklabel.png", 0.5, 0.4), ==, 0);
  press("_Grid");
  press("Auto-Mask…");
  answer("Ma_ke Masks");
  AWAIT(screen_says("4 masks were made"));
  g_assert_cmpint(mask_level("rex/1-masklabel.png", 0.03, 0.05), ==, 255);
  g_assert_cmpint(mask_level("rex/2-masklabel.png", 0.03, 0.05), ==, 0);
  g_assert_cmpint(mask_level("rex/2-masklabel.png", 0.5, 0.4), ==, 255);
  look("masked", window());
}

/* test_window_training.py downloads the models, and names their cache. */
JOURNEY(from_photos_to_a_lora_with_vision_models)
{
  if (g_getenv("GRAFT_VISION_CACHE") == NULL) {
    g_test_skip("it needs SmolVLM and DINOv2");
    return;
  }
  g_settings_set_string(graft_settings(), "captioner", "smolvlm");
  g_setenv("HF_HUB_CACHE", g_getenv("GRAFT_VISION_CACHE"), TRUE);
  start_project(write_photos());
  cull();
  crop();
  type_captions();
  caption_automatically();
  paint();
  mask_automatically();
  press("Review Images…");
  answer("_Review");
  AWAIT(screen_says("The review has flagged"));
  g_assert_false(screen_says("were not looked for"));
  train_and_compare(6);
  g_unsetenv("HF_HUB_CACHE");
}

JOURNEY(concepts_are_filtered_and_switched)
{
  const char *cats = write_concept();

  start_project(write_photos());
  press("concept");
  drop_on(see("concepts"), cats);
  AWAIT(settled_draft()->dataset->usable == PHOTOS + 2);
  filter("concept", cats);
  AWAIT(count_shown() == 2);
  gtk_check_button_set_active(GTK_CHECK_BUTTON(see("concept-regularisation")), TRUE);
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, PHOTOS);
  g_assert_cmpuint(settled_draft()->check->usage.regularisation, ==, 2);
  g_assert_cmpstr(item(PHOTOS)->whole, ==, "tabby cat");
  gtk_switch_set_active(GTK_SWITCH(see("concept-enabled")), FALSE);
  g_assert_cmpuint(settled_draft()->check->usage.regularisation, ==, 0);
  AWAIT(count_shown() == PHOTOS);
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

JOURNEY(an_empty_page_is_no_error)
{
  press("_New Project");
  visit("Dataset");
  g_assert_false(gtk_widget_has_css_class(see("Choose a folder of images."), "error"));
  look("empty-dataset", window());
  visit("Review");
  g_assert_true(gtk_widget_has_css_class(see("status"), "error"));
  press("Dataset");
  set("images", at("nowhere"));
  g_assert_true(gtk_widget_has_css_class(see("status"), "error"));
}

JOURNEY(an_object_or_an_animal_is_captioned_as_either)
{
  press("_New Project");
  press("An object or an animal");
  press("Dataset");
  drop(write_photos());
  settled_draft();
  press("Caption…");
  see("Captions leave out what the object or animal looks like.");
  look("object-goal", see("question"));
  answer("_Cancel");
}

JOURNEY(the_pane_of_an_edit_fits_a_small_window)
{
  gtk_window_set_default_size(GTK_WINDOW(window()), 1000, 720);
  press("_New Project");
  press("An edit, from pairs of images");
  visit("Model");
  drop(write_tiny_editor());
  press("Dataset");
  drop(write_pairs());
  drop(at("example/pictures"));
  settled_draft();
  type("trigger", "sks");

  GtkWidget *pane = gtk_widget_get_ancestor(see("preview"), GTK_TYPE_SCROLLED_WINDOW);
  GtkAdjustment *scroll = gtk_scrolled_window_get_vadjustment(GTK_SCROLLED_WINDOW(pane));

  for (guint i = 0; i < 3; i++) {
    select_images(i, 1);
    settled_draft();
    linger(200);
    look(format("edit-pane-%u", i), window());
    g_assert_cmpint(gtk_widget_get_height(window()), <=, 720);
    g_assert_cmpfloat(gtk_adjustment_get_upper(scroll), <=, gtk_adjustment_get_page_size(scroll));
  }
}
