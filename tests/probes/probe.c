/* Lets the Python tests reach parts of the core that no command shows on their own.
 *
 *   probe tokenize KIND FOLDER TEXTS.json     prints the ids of {"texts": […]}, a line for each
 *   probe autoencode VAE IN.png OUT.png       runs a VAE alone, with no model around it
 *   probe configs MODEL                       prints each network's config, by its folder's name
 *   probe weight FILE NAME                    writes a matrix in fp32, as kernels would read it
 *
 * KIND is "clip" (padded to 77), "clip-words" (after a line with the start, end and pad ids),
 * "bytes" (after a line with the pad id and the largest), "unigram" or "tidy-unigram".
 */
#include "cpu/cpu.h"
#include "models/loader.h"
#include "networks/clip.h"
#include "networks/llm.h"
#include "networks/vae.h"
#include "runtime/runner.h"
#include "text/clip-tokenizer.h"
#include "text/tidy.h"
#include "text/unigram.h"

#include <stdio.h>

#define TOKENS 77

static void
print_ids(const gint32 *ids, gsize count)
{
  for (gsize i = 0; i < count; i++)
    printf("%d ", ids[i]);
  printf("\n");
}

static gboolean
tokenize_clip(GraftRepository *repository, const json_t *texts, gboolean padded, GError **error)
{
  g_autoptr(GraftClipTokenizer) tokenizer = graft_clip_tokenizer_open(repository, "", 49408, error);
  if (tokenizer == NULL)
    return FALSE;

  GraftClipSpecialIds marks = graft_clip_tokenizer_special_ids(tokenizer);
  if (!padded)
    print_ids((gint32[]){marks.start, marks.end, marks.pad}, 3);
  for (gsize i = 0; i < json_array_size(texts); i++) {
    g_autoptr(GArray) words =
      graft_clip_tokenizer_encode(tokenizer, json_string_value(json_array_get(texts, i)));
    g_autoptr(GArray) ids = padded ? g_array_new(FALSE, FALSE, sizeof(gint32)) : g_array_ref(words);

    if (padded)
      graft_clip_add_chunks(&(GraftClip){.positions = TOKENS, .tokenizer = tokenizer}, ids, words,
                            1);
    print_ids((gint32 *) (void *) ids->data, ids->len);
  }
  return TRUE;
}

typedef struct {
  const char *text;
  GArray *ids;
} Encoding;

static void
encode_bytes(gpointer data, gpointer tokenizer)
{
  Encoding *encoding = data;
  encoding->ids = graft_byte_tokenizer_encode(tokenizer, encoding->text);
}

/* Several threads share the one tokenizer. */
static gboolean
tokenize_bytes(GraftRepository *repository, const json_t *texts, GError **error)
{
  g_autoptr(GraftByteTokenizer) tokenizer =
    graft_byte_tokenizer_load(repository, "", &graft_llm_tokenizer_class, error);
  if (tokenizer == NULL)
    return FALSE;

  gsize count = json_array_size(texts);
  g_autofree Encoding *encodings = g_new0(Encoding, count);
  GThreadPool *pool = g_thread_pool_new(encode_bytes, tokenizer, 4, TRUE, NULL);

  for (gsize i = 0; i < count; i++) {
    encodings[i].text = json_string_value(json_array_get(texts, i));
    g_thread_pool_push(pool, &encodings[i], NULL);
  }
  g_thread_pool_free(pool, FALSE, TRUE);
  print_ids(
    (gint32[]){graft_byte_tokenizer_pad_id(tokenizer), graft_byte_tokenizer_largest_id(tokenizer)},
    2);
  for (gsize i = 0; i < count; i++) {
    g_autoptr(GArray) ids = encodings[i].ids;
    print_ids((gint32 *) (void *) ids->data, ids->len);
  }
  return TRUE;
}

static gboolean
tokenize_unigram(GraftRepository *repository, const json_t *texts, gboolean tidies, GError **error)
{
  g_autoptr(GraftUnigram) tokenizer = graft_unigram_load(repository, "", error);

  for (gsize i = 0; tokenizer != NULL && i < json_array_size(texts); i++) {
    const char *text = json_string_value(json_array_get(texts, i));
    g_autofree char *tidy = tidies ? graft_text_tidy(text) : NULL;
    g_autoptr(GArray) ids = graft_unigram_encode(tokenizer, tidies ? tidy : text);

    print_ids((gint32 *) (void *) ids->data, ids->len);
  }
  return tokenizer != NULL;
}

static gboolean
tokenize(char **arguments, GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(arguments[1], NULL, error);
  g_autoptr(json_t) input = repository != NULL ? graft_json_read(arguments[2], error) : NULL;
  const json_t *texts = json_object_get(input, "texts");

  if (input == NULL)
    return FALSE;
  if (g_str_has_suffix(arguments[0], "unigram"))
    return tokenize_unigram(repository, texts, g_str_has_prefix(arguments[0], "tidy"), error);
  if (g_str_equal(arguments[0], "bytes"))
    return tokenize_bytes(repository, texts, error);
  return tokenize_clip(repository, texts, g_str_equal(arguments[0], "clip"), error);
}

static void
record_autoencoder(GraftScope scope, gpointer data)
{
  const GraftImage *image = data;
  GraftShape shape = GRAFT_SHAPE(1, image->size.height, image->size.width, 3);
  GraftTensor *posterior =
    graft_vae_class.encode(scope, graft_graph_input(scope.graph, "in", GRAFT_F32, shape));
  GraftTensor *means = graft_op_channels(posterior, 0, graft_channels(posterior) / 2);

  graft_graph_output(graft_vae_class.decode(scope, means), "out");
}

static gboolean
autoencode(char **arguments, GError **error)
{
  g_autoptr(GraftImage) image = graft_image_load(arguments[1], 0, NULL, error);
  g_autoptr(GraftNetwork) vae =
    image != NULL
      ? graft_network_open(&(GraftNetwork){&graft_vae_class, "vae", .class_name = "AutoencoderKL"},
                           arguments[0], GRAFT_STORAGE_AS_STORED, record_autoencoder, image, NULL,
                           error)
      : NULL;

  if (vae == NULL)
    return FALSE;

  GraftSize size = image->size;
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(0);
  g_autoptr(GraftRunner) runner = graft_runner_new(backend, 0);
  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(size));
  GraftPort ports[] = {{"in", .input = pixels}, {"out", .output = pixels}, {0}};
  GraftGraph *graph = graft_graph_new(GRAFT_F32);

  graft_image_crop(image, (GraftCrop){.scaled = size, .size = size}, pixels);
  record_autoencoder(graft_network_scope(vae, graph), image);

  const GraftPlan *plan =
    graft_runner_plan(runner, graph, (GraftPlanSettings){0}, (GraftEntry){0}, error);
  if (plan == NULL ||
      !graft_runner_start(runner, (GraftNetwork *[]){vae, NULL}, (GraftOffload){0}, NULL, error) ||
      !graft_runner_submit(runner, plan, (GraftConditions){0}, ports, NULL, error) ||
      !graft_runner_wait(runner, error))
    return FALSE;

  g_autoptr(GraftImage) decoded = graft_image_from_floats(pixels, size);
  return graft_image_save_png(decoded, arguments[2], error);
}

static gboolean
print_configs(const char *source, GError **error)
{
  g_autoptr(GraftModel) model =
    graft_model_open((GraftModelSource){.model = source}, GRAFT_LOAD_SHAPES, NULL, error);

  if (model == NULL)
    return FALSE;

  g_autoptr(json_t) configs = json_pack("{s:O}", "scheduler", model->scheduler_config->root);
  GRAFT_FOR_NETWORKS (network, model)
    json_object_set(configs, network->name, network->config->root);
  return json_dumpf(configs, stdout, 0) == 0;
}

static gboolean
print_weight(const char *path, const char *name, GError **error)
{
  g_autoptr(GraftWeights) weights = graft_weights_open_within(path, "", error);
  GraftShape shape = weights != NULL ? graft_weights_shape(weights, name, error) : (GraftShape){0};
  const GraftStoredTensor *stored =
    shape.rank > 0 ? graft_weights_claim(weights, name, shape, error) : NULL;

  if (stored == NULL)
    return FALSE;

  GraftConversion *conversion = graft_conversion_new(GRAFT_STORAGE_AS_STORED);
  const GraftStoredTensor *repacked = graft_conversion_replace(conversion, name, stored);
  gint64 count = graft_shape_elements(shape);
  g_autofree float *values = g_new(float, count);
  gboolean ok = graft_conversion_run(conversion, NULL, error);

  stored = repacked != NULL ? repacked : stored;
  if (ok) {
    graft_type_expand(stored->type, stored->scale, stored->data, 0, count, values);
    fwrite(values, sizeof(float), count, stdout);
    fputs(graft_type_name(stored->type), stderr);
  }
  graft_conversion_free(conversion);
  return ok;
}

int
main(int argc, char **argv)
{
  g_autoptr(GError) error = NULL;

  if (argc == 5 && g_str_equal(argv[1], "tokenize") && tokenize(argv + 2, &error))
    return EXIT_SUCCESS;
  if (argc == 5 && g_str_equal(argv[1], "autoencode") && autoencode(argv + 2, &error))
    return EXIT_SUCCESS;
  if (argc == 3 && g_str_equal(argv[1], "configs") && print_configs(argv[2], &error))
    return EXIT_SUCCESS;
  if (argc == 4 && g_str_equal(argv[1], "weight") && print_weight(argv[2], argv[3], &error))
    return EXIT_SUCCESS;
  fprintf(stderr, "probe: %s\n", error != NULL ? error->message : "wrong call");
  return EXIT_FAILURE;
}
