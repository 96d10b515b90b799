#include "journey.h"

#include "base/file.h"
#include "options/preset.h"
#include "runs/run-folder.h"
#include "tools/example.h"

#include <glib/gstdio.h>

char *
list_path(void)
{
  return g_build_filename(g_get_user_data_dir(), "graft", "projects.json", NULL);
}

char *
begin(void)
{
  g_autofree char *list = list_path();
  char *folder = test_path("example");

  g_unlink(list);
  g_free(graft_example_write(folder, NULL));
  launch();
  return folder;
}

char *
write_preset(const char *folder, const char *changes)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autofree char *example = g_build_filename(folder, "example.graft", NULL);
  char *path = g_build_filename(folder, "short.graft", NULL);

  g_assert_true(graft_preset_load(options, example, NULL));
  g_assert_true(graft_preset_parse(
    options, "steps=12\nwarmup=2\nsample-every=6\nsample-steps=3\nrank=2\nlearning-rate=0.0025",
    folder, "", NULL));
  g_assert_true(graft_preset_parse(options, changes, folder, "", NULL));
  g_assert_true(graft_preset_save(options, path, NULL));
  return path;
}

void
begin_with_preset(const char *changes)
{
  g_autofree char *example = begin(), *preset = write_preset(example, changes);
  drop(preset);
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
    g_autofree char *path =
      g_strdup_printf("%s/%s-%s.png", g_getenv("GRAFT_SHOTS"), name, dark ? "dark" : "light");

    adw_style_manager_set_color_scheme(adw_style_manager_get_default(),
                                       dark ? ADW_COLOR_SCHEME_FORCE_DARK
                                            : ADW_COLOR_SCHEME_FORCE_LIGHT);
    save_screenshot(widget, path);
  }
}

void
show_result(void)
{
  show_view("result");
  see("checkpoints");
}

char *
write_concept(const char *folder)
{
  static const char *const names[] = {"a.png", "b.png", "a-masklabel.png"};
  g_autofree char *first = g_build_filename(folder, "pictures", "mushroom-01.png", NULL);
  g_autofree char *inner = g_build_filename(folder, "cats", "3_tabby cat", NULL);
  g_autoptr(GraftImage) image = graft_image_load(first, 0, NULL, NULL);

  g_mkdir_with_parents(inner, 0700);
  for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
    g_autofree char *path = g_build_filename(inner, names[i], NULL);

    for (int p = 0; p < 3 * image->size.width * image->size.height; p++)
      image->pixels[p] = i < 2 ? image->pixels[p] + 85 : p / 3 % image->size.width > 40 ? 255 : 0;
    g_assert_true(graft_image_save_png(image, path, NULL));
  }
  return g_path_get_dirname(inner);
}

char *
write_pairs(const char *folder)
{
  g_autofree char *images = g_build_filename(folder, "pictures", NULL);
  char *sources = g_build_filename(folder, "sources", NULL);

  g_mkdir_with_parents(sources, 0700);
  for (int i = 1; i <= 12; i++) {
    g_autofree char *from = g_strdup_printf("%s/mushroom-%02d.png", images, i);
    g_autofree char *caption = g_strdup_printf("%s/mushroom-%02d.txt", images, i);
    g_autoptr(GraftImage) image = graft_image_load(from, 0, NULL, NULL);

    for (int p = 0; p < 3 * image->size.width * image->size.height; p += 3)
      memset(image->pixels + p,
             (image->pixels[p] + image->pixels[p + 1] + image->pixels[p + 2]) / 3, 3);
    for (int n = 0; n < (i == 2 ? 2 : i == 3 ? 0 : 1); n++) {
      g_autofree char *to = g_strdup_printf("%s/mushroom-%02d_%d.png", sources, i, n);
      g_assert_true(graft_image_save_png(image, to, NULL));
    }
    g_assert_true(graft_file_write(caption, "colour it", strlen("colour it"), NULL));
  }
  return sources;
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
  g_autofree char *output = test_path("by-cli"), *ours = graft_run_lora_path(run->options);
  g_autofree char *theirs = g_strdup_printf("%s/%s.safetensors", output, run->options->name);
  g_autofree char *line =
    g_strdup_printf("env LC_ALL=C '%s'%s --output '%s'", g_getenv("GRAFT_CLI"),
                    command + strlen("graft-cli"), output);
  g_autofree char *out = NULL, *complaint = NULL;
  int status = 0;

  g_assert_true(g_spawn_command_line_sync(line, &out, &complaint, &status, NULL));
  g_assert_cmpstr(status != 0 ? complaint : "", ==, "");
  assert_same_file(ours, theirs);
}

void
assert_preset_agrees(const char *preset, const GraftRun *run)
{
  g_autofree char *command = g_strdup_printf("graft-cli train '%s'", preset);
  assert_command_line_agrees(command, run);
}
