#include "journey.h"

#include "base/file.h"
#include "dataset/canvas.h"
#include "lora-files/lora-file.h"
#include "options/preset.h"
#include "runs/run-folder.h"
#include "tools/example.h"
#include "view.h"

#include <glib/gstdio.h>

const char *example;

const char *
format(const char *pattern, ...)
{
  va_list arguments;

  va_start(arguments, pattern);
  char *text = g_strdup_vprintf(pattern, arguments);
  va_end(arguments);
  g_test_queue_free(text);
  return text;
}

const char *
at(const char *name)
{
  char *path = test_path(name);

  g_test_queue_free(path);
  return path;
}

const char *
put(const char *name, const char *text)
{
  g_free(test_write(name, text, -1));
  return at(name);
}

const char *
list_path(void)
{
  return format("%s/graft/projects.json", g_get_user_data_dir());
}

const char *
comfyui_path(const char *name)
{
  const char *path = format("%s/ComfyUI/models/%s", g_get_home_dir(), name);
  g_autofree char *folder = g_path_get_dirname(path);

  g_mkdir_with_parents(folder, 0700);
  return path;
}

const char *
install_file(const char *name)
{
  g_assert_true(graft_file_write(comfyui_path(name), "", 0, NULL));
  return comfyui_path(name);
}

void
begin(void)
{
  example = at("example");
  g_unlink(list_path());
  g_settings_reset(graft_settings(), "last-models");
  g_free(graft_example_write(example, NULL));
  launch();
}

const char *
write_preset(const char *changes)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  const char *path = format("%s/short.graft", example);

  g_assert_true(graft_preset_load(options, format("%s/example.graft", example), NULL));
  g_assert_true(graft_preset_parse(
    options, "steps=12\nwarmup=2\nsample-every=6\nsample-steps=3\nrank=2\nlearning-rate=0.0025",
    example, "", NULL));
  g_assert_true(graft_preset_parse(options, changes, example, "", NULL));
  g_assert_true(graft_preset_save(options, path, NULL));
  return path;
}

GraftDraft *
visit(const char *step)
{
  press(step);
  return settled_draft();
}

GraftDraft *
set(const char *key, const char *text)
{
  graft_draft_set(settled_draft(), key, text);
  return settled_draft();
}

const char *
text_in(const char *name)
{
  settled_draft();
  return gtk_editable_get_text(GTK_EDITABLE(see(name)));
}

static GraftBrowser *
browser(void)
{
  return ((GraftView *) see("dataset-editor"))->browser;
}

guint
count_shown(void)
{
  return graft_browser_count_shown(browser());
}

GraftDatasetItem *
shown_image(guint position)
{
  return graft_browser_item(browser(), position);
}

void
select_images(guint first, guint count)
{
  g_assert_true(gtk_selection_model_select_range(browser()->selection, first, count, TRUE));
  linger(30);
}

void
filter(const char *key, const char *value)
{
  g_assert_true(gtk_widget_activate_action(see("filters"), format("show.%s", key), "^ay", value));
  linger(30);
}

void
drag_on_canvas(double from_x, double from_y, double to_x, double to_y)
{
  linger(200); /* until it has its size, and its mask */

  graphene_rect_t frame = graft_canvas_frame(GRAFT_CANVAS(see("canvas")));
  graphene_point_t points[5];

  for (int i = 0; i < 5; i++)
    points[i] =
      GRAPHENE_POINT_INIT(frame.origin.x + frame.size.width * (from_x + (to_x - from_x) * i / 4),
                          frame.origin.y + frame.size.height * (from_y + (to_y - from_y) * i / 4));
  drag_on(see("canvas"), points, 5);
}

GraftRun *
start_preset(const char *preset)
{
  graft_window_open(GRAFT_WINDOW(window()), preset);
  settled_draft();
  press(graft_queue_running(queue()) != NULL ? "_Add to Queue" : "_Start Training");
  see("run");
  return newest_run();
}

void
await_state(const GraftRun *run, GraftRunState state)
{
  AWAIT(run->state > GRAFT_RUN_RUNNING);
  g_assert_cmpstr(state == GRAFT_RUN_FAILED ? NULL : run->error, ==, NULL);
  g_assert_cmpint(run->state, ==, state);
}

void
show_view(const char *name)
{
  adw_view_stack_set_visible_child_name(ADW_VIEW_STACK(see("views")), name);
}

void
look(const char *name, GtkWidget *widget)
{
  for (int dark = 0; g_getenv("GRAFT_SHOTS") != NULL && dark < 2; dark++) {
    adw_style_manager_set_color_scheme(adw_style_manager_get_default(),
                                       dark ? ADW_COLOR_SCHEME_FORCE_DARK
                                            : ADW_COLOR_SCHEME_FORCE_LIGHT);
    save_screenshot(widget,
                    format("%s/%s-%s.png", g_getenv("GRAFT_SHOTS"), name, dark ? "dark" : "light"));
  }
}

void
show_result(void)
{
  show_view("result");
  see("checkpoints");
}

const char *
write_concept(void)
{
  static const char *const names[] = {"a.png", "b.png", "a-masklabel.png"};
  const char *inner = format("%s/cats/3_tabby cat", example);
  g_autoptr(GraftImage) image =
    graft_image_load(format("%s/pictures/mushroom-01.png", example), 0, NULL, NULL);

  g_mkdir_with_parents(inner, 0700);
  for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
    for (int p = 0; p < 3 * image->size.width * image->size.height; p++)
      image->pixels[p] = i < 2 ? image->pixels[p] + 85 : p / 3 % image->size.width > 40 ? 255 : 0;
    g_assert_true(graft_image_save_png(image, format("%s/%s", inner, names[i]), NULL));
  }
  return format("%s/cats", example);
}

const char *
write_pairs(void)
{
  const char *images = format("%s/pictures", example), *references = format("%s/sources", example);

  g_mkdir_with_parents(references, 0700);
  for (int i = 1; i <= 12; i++) {
    g_autoptr(GraftImage) image =
      graft_image_load(format("%s/mushroom-%02d.png", images, i), 0, NULL, NULL);

    for (int p = 0; p < 3 * image->size.width * image->size.height; p += 3)
      memset(image->pixels + p,
             (image->pixels[p] + image->pixels[p + 1] + image->pixels[p + 2]) / 3, 3);
    for (int n = 0; n < (i == 2 ? 2 : i == 3 ? 0 : 1); n++)
      g_assert_true(
        graft_image_save_png(image, format("%s/mushroom-%02d_%d.png", references, i, n), NULL));
    g_assert_true(graft_file_write(format("%s/mushroom-%02d.txt", images, i), "colour it",
                                   strlen("colour it"), NULL));
  }
  return references;
}

void
assert_same_file(const char *a, const char *b)
{
  g_autoptr(GBytes) first = graft_file_read(a, 64 * GRAFT_MIB, NULL),
                    second = graft_file_read(b, 64 * GRAFT_MIB, NULL);

  g_assert_true(first != NULL && second != NULL && g_bytes_equal(first, second));
}

void
assert_command_line_agrees(const char *command, const GraftRun *run)
{
  const char *output = at("by-cli");
  g_autofree char *ours = graft_run_lora_path(run->options);
  const char *line = format("env LC_ALL=C '%s'%s --output '%s'", g_getenv("GRAFT_CLI"),
                            command + strlen("graft-cli"), output);
  g_autofree char *out = NULL, *complaint = NULL;
  int status = 0;

  g_assert_true(g_spawn_command_line_sync(line, &out, &complaint, &status, NULL));
  g_assert_cmpstr(status != 0 ? complaint : "", ==, "");
  assert_same_file(ours, format("%s/%s.safetensors", output, run->options->name));
}

void
assert_preset_agrees(const char *preset, const GraftRun *run)
{
  assert_command_line_agrees(format("graft-cli train '%s'", preset), run);
}

void
assert_same_in_fp16(const char *copy, const char *original)
{
  g_autoptr(GraftLoraFile) half = graft_lora_file_read(copy, NULL),
                           whole = graft_lora_file_read(original, NULL);

  g_assert_cmpint(graft_lora_file_stored_precision(half), ==, GRAFT_F16);
  g_assert_cmpuint(half->tensors->len, ==, whole->tensors->len);
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, whole->tensors) {
    g_autofree float *expected = graft_lora_tensor_values(tensor),
                     *found = graft_lora_tensor_values(graft_lora_file_tensor(half, tensor->name));
    gint64 count = graft_shape_elements(tensor->shape);

    graft_type_round(GRAFT_F16, expected, count);
    g_assert_cmpmem(found, count * sizeof(float), expected, count * sizeof(float));
  }
}
