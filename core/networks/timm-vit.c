#include "networks/timm-vit.h"

static const struct {
  int width, depth, heads;
} sizes[] = {{768, 12, 12}, {1024, 24, 16}, {384, 12, 6}, {192, 12, 3}};

static void
take_error(GraftConfig *whole, GraftConfig *part)
{
  if (whole->error == NULL)
    whole->error = g_steal_pointer(&part->error);
}

/* timm names an architecture, and lists the arguments that differ from it. */
static void
configure(gpointer network, GraftConfig *whole)
{
  GraftTimmVit *self = network;
  g_autoptr(GraftConfig) args = graft_config_within(whole, "model_args");
  g_autoptr(GraftConfig) processor = graft_config_within(whole, "pretrained_cfg");
  int size = graft_config_choice(whole, "architecture",
                                 GRAFT_STRINGS("vit_base_patch16_224", "vit_large_patch16_224",
                                               "vit_small_patch16_224", "vit_tiny_patch16_224"));
  int width = graft_config_int(args, "embed_dim", sizes[size].width, 1, 4096);
  gboolean is_tanh = graft_config_choice(args, "act_layer", GRAFT_STRINGS("gelu", "gelu_tanh"));
  g_autoptr(GraftConfig) config = graft_config_new(
    whole->path,
    json_pack("{si si si si si si sf ss}", "hidden_size", width, "intermediate_size", 4 * width,
              "num_hidden_layers", graft_config_int(args, "depth", sizes[size].depth, 1, 128),
              "num_attention_heads", graft_config_int(args, "num_heads", sizes[size].heads, 1, 256),
              "image_size", graft_config_int(args, "img_size", 224, 16, 1024), "patch_size", 16,
              "layer_norm_eps", 1e-6, "hidden_act", is_tanh ? "gelu_pytorch_tanh" : "gelu"));

  graft_config_require(args, "class_token", !graft_config_flag(args, "class_token", TRUE));
  graft_config_expect(args, "{\"global_pool\": \"avg\", \"init_values\": null, \"qk_norm\": false,"
                            " \"pre_norm\": false, \"reg_tokens\": 0}");
  graft_config_expect(processor, "{\"mean\": [0.5, 0.5, 0.5], \"std\": [0.5, 0.5, 0.5]}");
  graft_vit_configure(&self->parent, config);
  self->classes = graft_config_int(whole, "num_classes", 1000, 1, 1 << 20);
  self->normalises_mean = graft_config_flag(args, "fc_norm", TRUE);
  take_error(whole, args);
  take_error(whole, processor);
  take_error(whole, config);
}

static const GraftKeyRule rules[] = {
  {"^embeddings.patch_embedding.", .to = "^patch_embed.proj."},
  {"^embeddings.position_embedding.weight", .to = "^pos_embed"},
  {"^encoder.layers.", .to = "^blocks."},
  {".layer_norm", .to = ".norm"},
  {".self_attn.q_proj.", .to = ".attn.qkv.", 0, 3},
  {".self_attn.k_proj.", .to = ".attn.qkv.", 1, 3},
  {".self_attn.v_proj.", .to = ".attn.qkv.", 2, 3},
  {".self_attn.out_proj.", .to = ".attn.proj."},
  {0},
};

static void
map_keys(GraftWeights *weights)
{
  static const GraftKeyMap key_map = {.rules = rules};

  graft_weights_map_keys(weights, &key_map, NULL);
}

static GraftTensor *
encode(GraftScope scope, GraftTensor *pixels)
{
  const GraftTimmVit *self = scope.network;
  const GraftClipLayers *layers = &self->parent.layers;
  GraftTensor *x = graft_vit_forward(scope, pixels);

  if (!self->normalises_mean)
    x = graft_layer_norm(graft_in(scope, "norm"), x, layers->epsilon);

  /* A query of zeros weighs all patches alike. */
  x = graft_op_attention(graft_derived_zeros(scope, "no_query", GRAFT_SHAPE(1, 1, layers->width)),
                         x, x, layers->heads, (GraftAttentionMask){0});
  if (self->normalises_mean)
    x = graft_layer_norm(graft_in(scope, "fc_norm"), x, layers->epsilon);
  return graft_linear(graft_in(scope, "head"), x, self->classes);
}

const GraftNetworkClass graft_timm_vit_class = {sizeof(GraftTimmVit), "model", map_keys,
                                                .configure = configure, .encode = encode};
