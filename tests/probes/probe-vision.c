/* Lets the Python tests see what a captioner computes.
 *
 *   probe-vision OUT DEVICE PRECISION VRAM MODEL IMAGE…                            a tagger
 *   probe-vision OUT DEVICE PRECISION VRAM MODEL IMAGE… -- INSTRUCTION ANSWER STEPS
 *
 * OUT gets floats: the tags' probabilities, or the logits of every step. The answer is printed.
 */
#include "base/file.h"
#include "base/format.h"
#include "vision/tagger.h"
#include "vision/vlm.h"

#include <stdio.h>

typedef struct {
  GraftInference *inference;
  const char *model;
  GPtrArray *images;
  GArray *floats;
} Probe;

static gboolean
tag(Probe *self, GError **error)
{
  g_autoptr(GraftTagger) tagger = graft_tagger_open(self->model, self->inference, NULL, error);
  g_autofree float *probabilities =
    tagger != NULL ? graft_tagger_predict(tagger, (GraftImage *const *) self->images->pdata,
                                          (int) self->images->len, NULL, error)
                   : NULL;

  if (probabilities != NULL)
    g_array_append_vals(self->floats, probabilities, tagger->tags->len);
  g_clear_pointer(&self->inference, graft_inference_free);
  return probabilities != NULL;
}

static gboolean
generate(Probe *self, GraftVlm *vlm, GError **error)
{
  if (!graft_vlm_read(vlm, (GraftImage *const *) self->images->pdata, (int) self->images->len, NULL,
                      error))
    return FALSE;
  while (graft_vlm_state(vlm) == GRAFT_ANSWER_OPEN) {
    int count = 0;
    const float *logits = graft_vlm_logits(vlm, &count);

    if (!graft_vlm_step(vlm, NULL, error))
      return FALSE;
    g_array_append_vals(self->floats, logits, count);
  }

  g_autofree char *text = graft_vlm_text(vlm);
  return fputs(text, stdout) >= 0;
}

static gboolean
answer(Probe *self, char **words, GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(self->model, NULL, error);
  g_autoptr(GraftConfig) config =
    repository != NULL ? graft_repository_config(repository, "", "config.json", error) : NULL;

  if (config == NULL)
    return FALSE;

  GraftVlmPrompt prompt = {words[0], words[1], NULL};
  GraftVlmSettings settings = {graft_vlm_kind(config), self->model, prompt, prompt,
                               graft_parse_count(words[2])};
  g_autoptr(GraftVlm) vlm = graft_vlm_open(&settings, self->inference, NULL, error);
  gboolean ok = vlm != NULL && generate(self, vlm, error);

  g_clear_pointer(&self->inference, graft_inference_free);
  return ok;
}

static gboolean
run(char **words, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_unref);
  g_autoptr(GArray) floats = g_array_new(FALSE, FALSE, sizeof(float));
  char **rest = words + 5;

  for (; *rest != NULL && !g_str_equal(*rest, "--"); rest++) {
    GraftImage *image = graft_image_load(*rest, 0, NULL, error);

    if (image == NULL)
      return FALSE;
    g_ptr_array_add(images, image);
  }
  if (!graft_options_set_key(options, "device", words[1], error) ||
      !graft_options_set_key(options, "precision", words[2], error))
    return FALSE;
  graft_parse_double(words[3], &options->vram); /* it may be less than people can set */

  Probe self = {graft_inference_open(options, NULL, error), words[4], images, floats};
  return self.inference != NULL &&
         (*rest != NULL ? answer(&self, rest + 1, error) : tag(&self, error)) &&
         graft_file_write(words[0], floats->data, floats->len * sizeof(float), error);
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;

  if (argc > 6 && run(argv + 1, &error))
    return EXIT_SUCCESS;
  fprintf(stderr, "probe-vision: %s\n", error != NULL ? error->message : "wrong call");
  return EXIT_FAILURE;
}
