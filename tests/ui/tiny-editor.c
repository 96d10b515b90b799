#include "journey.h"

#include "base/file.h"
#include "models/loader.h"

/* JSON, with ' for ". */
static const char *const files[][2] = {
  {"model_index.json", "{'_class_name': 'Flux2KleinPipeline'}"},
  {"scheduler/scheduler_config.json", "{'use_dynamic_shifting': true}"},
  {"text_encoder/config.json",
   "{'model_type': 'qwen3', 'vocab_size': 300, 'hidden_size': 8, 'intermediate_size': 8, "
   "'num_hidden_layers': 28, 'num_attention_heads': 1, 'head_dim': 8}"},
  {"vae/config.json",
   "{'_class_name': 'AutoencoderKLFlux2', 'block_out_channels': [8, 8, 8], 'norm_num_groups': 4, "
   "'latent_channels': 4, "
   "'down_block_types': ['DownEncoderBlock2D', 'DownEncoderBlock2D', 'DownEncoderBlock2D'], "
   "'up_block_types': ['UpDecoderBlock2D', 'UpDecoderBlock2D', 'UpDecoderBlock2D']}"},
  {"transformer/config.json",
   "{'in_channels': 16, 'joint_attention_dim': 24, 'num_attention_heads': 1, 'attention_head_dim': "
   "16, 'num_layers': 1, 'num_single_layers': 1, 'guidance_embeds': false, 'axes_dims_rope': [4, "
   "4, 4, 4]}"},
  {"tokenizer/tokenizer_config.json",
   "{'tokenizer_class': 'Qwen2Tokenizer', 'additional_special_tokens': ['<think>']}"},
  {"tokenizer/merges.txt", "#version: 0.2\n"},
};

/* A token for each byte, in the alphabet that byte-level tokenizers print them in. */
static void
write_vocabulary(void)
{
  g_autoptr(json_t) vocabulary = json_object();
  gunichar spare = 256;

  for (gunichar byte = 0; byte < 256; byte++) {
    char letter[7] = "";

    g_unichar_to_utf8((byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++,
                      letter);
    json_object_set_new(vocabulary, letter, json_integer(byte));
  }

  g_autofree char *text = graft_json_to_text(vocabulary);
  put("editor/tokenizer/vocab.json", text);
}

static void
add_random(GraftTensorWriter *file, const char *name, GraftShape shape, double mean)
{
  test_fill(graft_tensor_writer_add_new(file, shape, name), graft_shape_elements(shape), mean, 0.1);
}

/* Without weights on disk, a graph names the ones that it wants. */
static void
write_weights(const GraftNetwork *network, const GraftGraph *graph, const char *folder)
{
  const char *prefix = format("%s.", network->name);
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autoptr(GHashTable) written = g_hash_table_new(NULL, NULL);

  for (guint i = 0; i < graph->tensors->len; i++) {
    const GraftTensor *tensor = graph->tensors->pdata[i];
    const char *name = tensor->role == GRAFT_ROLE_FROZEN ? tensor->identity : "";

    if (g_str_has_prefix(name, prefix) && g_hash_table_add(written, (gpointer) name))
      add_random(file, name + strlen(prefix), tensor->shape,
                 tensor->shape.rank == 1 && g_str_has_suffix(name, "weight"));
  }
  if (network->role == GRAFT_NETWORK_VAE) {
    add_random(file, "bn.running_mean", GRAFT_SHAPE(16), 0);
    add_random(file, "bn.running_var", GRAFT_SHAPE(16), 1);
  }
  g_assert_true(graft_tensor_writer_save(
    file, format("%s/%s/%s.safetensors", folder, network->name, network->class->stem), NULL));
}

const char *
write_tiny_editor(void)
{
  const char *folder = at("editor");
  g_autoptr(GError) error = NULL;

  if (g_file_test(folder, G_FILE_TEST_EXISTS))
    return folder;
  for (gsize i = 0; i < G_N_ELEMENTS(files); i++) {
    g_autofree char *text = g_strdelimit(g_strdup(files[i][1]), "'", '"');
    put(format("editor/%s", files[i][0]), text);
  }
  write_vocabulary();

  g_autoptr(GraftModel) model =
    graft_model_open((GraftModelSource){.model = folder}, GRAFT_LOAD_TEXT, NULL, &error);
  g_assert_no_error(error);

  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);
  g_assert_true(graft_model_list_layers(model, graph, NULL));
  GRAFT_FOR_NETWORKS (network, model)
    write_weights(network, graph, folder);
  return folder;
}

const char *
write_tiny_denoiser(const char *name)
{
  const char *editor = write_tiny_editor();
  const char *file = at(name);

  g_assert_true(graft_file_copy(
    format("%s/transformer/diffusion_pytorch_model.safetensors", editor), file, NULL));
  return file;
}
