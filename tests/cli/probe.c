/* Lets the Python tests reach two parts of the core that no command shows on their own.
 *
 *   probe tokenize FOLDER TEXTS.json          prints the ids of {"texts": […]}
 *   probe autoencode MODEL VAE IN.png OUT.png
 */
#include "cpu/cpu.h"
#include "text/clip-tokenizer.h"
#include "train/pipeline.h"

#include <stdio.h>

#define TOKENS 77

static gboolean
tokenize(char **arguments, GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(arguments[0], NULL, error);
  g_autoptr(GraftClipTokenizer) tokenizer =
    repository != NULL ? graft_clip_tokenizer_open(repository, "", 49408, error) : NULL;
  g_autoptr(json_t) input = tokenizer != NULL ? graft_json_read(arguments[1], error) : NULL;
  gint32 ids[TOKENS];
  json_t *text;
  gsize index;

  json_array_foreach (json_object_get(input, "texts"), index, text) {
    graft_clip_tokenizer_encode(tokenizer, json_string_value(text), ids, TOKENS);
    for (int i = 0; i < TOKENS; i++)
      printf("%d%c", ids[i], i + 1 < TOKENS ? ' ' : '\n');
  }
  return input != NULL;
}

static gboolean
autoencode(char **arguments, GError **error)
{
  g_autoptr(GraftModel) model = graft_model_open(
    (GraftModelSource){arguments[0], .vae = arguments[1]}, GRAFT_LOAD_ALL, NULL, error);
  g_autoptr(GraftImage) image =
    model != NULL ? graft_image_load(arguments[2], 0, NULL, error) : NULL;

  if (image == NULL)
    return FALSE;

  GraftSize size = image->size;
  gsize count = graft_latent_count(model, size), channels = model->latent_channels;
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(0);
  GraftDevice device = {backend, .card = -1};
  g_autoptr(GraftPipeline) pipeline =
    graft_pipeline_new(model, &device, NULL, (GraftPlanSettings){0});
  g_autofree float *pixels = g_new(float, (gsize) size.width *size.height * 3);
  g_autofree float *latents = g_new(float, 2 * count);

  graft_image_crop(image, (GraftCrop){.scaled = size, .size = size}, pixels);
  if (graft_pipeline_plan(pipeline, (GraftWork){GRAFT_WORK_ENCODE_IMAGE, 1, size}, error) == NULL ||
      graft_pipeline_plan(pipeline, (GraftWork){GRAFT_WORK_DECODE_IMAGE, 1, size}, error) == NULL ||
      !graft_pipeline_start(pipeline, NULL, error) ||
      !graft_pipeline_encode_image(pipeline, pixels, size, latents, NULL, error))
    return FALSE;
  for (gsize i = 0; i < count; i++) /* keeps the means */
    latents[i] = latents[i / channels * 2 * channels + i % channels];

  g_autoptr(GraftImage) decoded = graft_pipeline_decode_image(pipeline, latents, size, NULL, error);
  return decoded != NULL && graft_image_save_png(decoded, arguments[3], error);
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;

  if (argc == 4 && g_str_equal(argv[1], "tokenize") && tokenize(argv + 2, &error))
    return EXIT_SUCCESS;
  if (argc == 6 && g_str_equal(argv[1], "autoencode") && autoencode(argv + 2, &error))
    return EXIT_SUCCESS;
  fprintf(stderr, "probe: %s\n", error != NULL ? error->message : "wrong call");
  return EXIT_FAILURE;
}
