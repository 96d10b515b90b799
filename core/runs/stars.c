#include "runs/stars.h"

#include "base/file.h"
#include "base/size.h"
#include "io/json.h"
#include "lora-files/lora-file.h"
#include "runs/run-folder.h"

#include <unistd.h>

#define VERSION 1

GraftStars *
graft_stars_new(void)
{
  GraftStars stars = {g_array_new(FALSE, FALSE, sizeof(int)),
                      g_ptr_array_new_with_free_func(g_free)};
  return g_memdup2(&stars, sizeof stars);
}

void
graft_stars_free(GraftStars *stars)
{
  g_array_unref(stars->steps);
  g_ptr_array_unref(stars->images);
  g_free(stars);
}

static gboolean
take_lists(GraftStars *stars, const json_t *steps, const json_t *images)
{
  for (gsize i = 0; i < json_array_size(steps); i++) {
    json_int_t step = json_integer_value(json_array_get(steps, i));

    if (step <= 0 || step > G_MAXINT)
      return FALSE;
    g_array_append_vals(stars->steps, &(int){(int) step}, 1);
  }
  for (gsize i = 0; i < json_array_size(images); i++) {
    if (!json_is_string(json_array_get(images, i)))
      return FALSE;
    g_ptr_array_add(stars->images, g_strdup(json_string_value(json_array_get(images, i))));
  }
  return json_is_array(steps) && json_is_array(images);
}

GraftStars *
graft_stars_parse(const char *text, const char *name, GError **error)
{
  g_autoptr(json_t) root = graft_json_parse(text, name, error);
  g_autoptr(GraftStars) stars = graft_stars_new();

  if (root == NULL)
    return NULL;

  json_int_t version = json_integer_value(json_object_get(root, "version"));
  if (version > VERSION)
    return graft_refuse_null(error, _("“%s” is from a newer version of Graft. Update Graft."),
                             name);
  if (version != VERSION ||
      !take_lists(stars, json_object_get(root, "checkpoints"), json_object_get(root, "images")))
    return graft_refuse_null(error, _("“%s” is not a list of stars. Mend it or delete it."), name);
  return g_steal_pointer(&stars);
}

GraftStars *
graft_stars_read(const char *folder, GError **error)
{
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_STARS, NULL);

  if (!g_file_test(path, G_FILE_TEST_EXISTS))
    return graft_stars_new();

  g_autofree char *text = graft_file_read_text(path, 4 * GRAFT_MIB, error);
  return text != NULL ? graft_stars_parse(text, path, error) : NULL;
}

static gboolean
write_stars(const GraftStars *stars, const char *folder, GError **error)
{
  json_t *steps = json_array(), *images = json_array();

  GRAFT_FOR_ELEMENTS (const int, step, stars->steps)
    json_array_append_new(steps, json_integer(*step));
  GRAFT_FOR_EACH (const char, image, stars->images)
    json_array_append_new(images, graft_json_string(image));

  g_autoptr(json_t) root =
    json_pack("{s:i, s:o, s:o}", "version", VERSION, "checkpoints", steps, "images", images);
  g_autofree char *text = graft_json_to_text(root);
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_STARS, NULL);
  return graft_file_write(path, text, strlen(text), error);
}

gboolean
graft_stars_have_step(const GraftStars *stars, int step)
{
  GRAFT_FOR_ELEMENTS (const int, starred, stars->steps)
    if (*starred == step)
      return TRUE;
  return FALSE;
}

gboolean
graft_stars_have_image(const GraftStars *stars, const char *folder, const char *path)
{
  g_autofree char *name = graft_path_relative_to(folder, path);
  return g_ptr_array_find_with_equal_func(stars->images, name, g_str_equal, NULL);
}

/* The best LoRA is replaced by a better one, so a star gives it a checkpoint's name as well. */
static gboolean
keep_lora(const GraftOptions *run, int step, GError **error)
{
  g_autofree char *path = graft_run_find_lora(run, step),
                  *kept = graft_run_checkpoint_path(run, step);

  if (path == NULL)
    return graft_refuse(error, _("“%s” has no checkpoint of step %d."), run->output, step);
  return !g_str_has_suffix(path, "/" GRAFT_RUN_BEST) || link(path, kept) == 0 ||
         graft_file_copy(path, kept, error);
}

GraftStars *
graft_star_checkpoint(const GraftOptions *run, int step, gboolean on, GError **error)
{
  g_autoptr(GraftStars) stars = graft_stars_read(run->output, error);

  if (stars == NULL || (on && !keep_lora(run, step, error)))
    return NULL;
  for (guint i = stars->steps->len; i-- > 0;)
    if (g_array_index(stars->steps, int, i) == step)
      g_array_remove_index(stars->steps, i);
  if (on)
    g_array_append_val(stars->steps, step);
  return write_stars(stars, run->output, error) ? g_steal_pointer(&stars) : NULL;
}

GraftStars *
graft_star_image(const GraftOptions *run, const char *path, gboolean on, GError **error)
{
  g_autoptr(GraftStars) stars = graft_stars_read(run->output, error);
  g_autofree char *name = graft_path_relative_to(run->output, path);

  if (stars == NULL)
    return NULL;
  for (guint i = 0; g_ptr_array_find_with_equal_func(stars->images, name, g_str_equal, &i);)
    g_ptr_array_remove_index(stars->images, i);
  if (on)
    g_ptr_array_add(stars->images, g_steal_pointer(&name));
  return write_stars(stars, run->output, error) ? g_steal_pointer(&stars) : NULL;
}

char *
graft_run_find_lora(const GraftOptions *run, int step)
{
  g_autofree char *checkpoint = graft_run_checkpoint_path(run, step),
                  *result = graft_run_lora_path(run),
                  *best = g_build_filename(run->output, GRAFT_RUN_BEST, NULL);

  if (step <= 0)
    return NULL;
  if (g_file_test(checkpoint, G_FILE_TEST_EXISTS))
    return g_steal_pointer(&checkpoint);
  if (graft_lora_file_read_steps(result) == step)
    return g_steal_pointer(&result);
  return graft_lora_file_read_steps(best) == step ? g_steal_pointer(&best) : NULL;
}

GArray *
graft_run_list_lora_steps(const GraftOptions *run)
{
  g_autofree char *result = graft_run_lora_path(run),
                  *best = g_build_filename(run->output, GRAFT_RUN_BEST, NULL);
  int others[] = {graft_lora_file_read_steps(result), graft_lora_file_read_steps(best)};
  GArray *steps = graft_run_list_steps(run, ".safetensors");

  g_array_append_vals(steps, others, G_N_ELEMENTS(others));
  g_array_sort(steps, graft_compare_ints);
  for (guint i = steps->len; i-- > 0;)
    if (g_array_index(steps, int, i) <= (i > 0 ? MAX(g_array_index(steps, int, i - 1), 0) : 0))
      g_array_remove_index(steps, i);
  return steps;
}

int
graft_run_starred_step(const GraftOptions *run)
{
  g_autoptr(GraftStars) stars = graft_stars_read(run->output, NULL);

  for (guint i = stars != NULL ? stars->steps->len : 0; i-- > 0;) {
    g_autofree char *path = graft_run_find_lora(run, g_array_index(stars->steps, int, i));

    if (path != NULL)
      return g_array_index(stars->steps, int, i);
  }
  return 0;
}
