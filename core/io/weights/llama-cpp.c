#include "io/weights/llama-cpp.h"

#include "base/file.h"
#include "io/config.h"
#include "io/weights/key-map.h"

#include <math.h>

#define MAX_NUMBER (1 << 24) /* of heads or layers */

/* A list of these ends with {0}. Each works on what those before it left. */
typedef struct {
  const char *theirs, *ours;
} Name;

static const Name decoder_names[] = {
  {"token_embd.", "model.embed_tokens."},
  {"output_norm.", "model.norm."},
  {"blk.", "model.layers."},
  {".attn_norm.", ".input_layernorm."},
  {".attn_q.", ".self_attn.q_proj."},
  {".attn_k.", ".self_attn.k_proj."},
  {".attn_v.", ".self_attn.v_proj."},
  {".attn_output.", ".self_attn.o_proj."},
  {".attn_q_norm.", ".self_attn.q_norm."},
  {".attn_k_norm.", ".self_attn.k_norm."},
  {".ffn_norm.", ".post_attention_layernorm."},
  {".ffn_gate.", ".mlp.gate_proj."},
  {".ffn_up.", ".mlp.up_proj."},
  {".ffn_down.", ".mlp.down_proj."},
  {0},
};

static const Name qwen35_names[] = {
  {".post_attention_norm.", ".post_attention_layernorm."},
  {".attn_qkv.", ".linear_attn.in_proj_qkv."},
  {".attn_gate.", ".linear_attn.in_proj_z."},
  {".ssm_alpha.", ".linear_attn.in_proj_a."},
  {".ssm_beta.", ".linear_attn.in_proj_b."},
  {".ssm_conv1d.", ".linear_attn.conv1d."},
  {".ssm_norm.", ".linear_attn.norm."},
  {".ssm_out.", ".linear_attn.out_proj."},
  {".ssm_dt.bias", ".linear_attn.dt_bias"},
  {".ssm_a", ".linear_attn.A_log"},
  {0},
};

static const Name tower_names[] = {
  {"v.patch_embd.", "visual.patch_embed.proj."},
  {"v.blk.", "visual.blocks."},
  {".ln1.", ".norm1."},
  {".ln2.", ".norm2."},
  {".attn_out.", ".attn.proj."},
  {".attn_", ".attn."},
  {0},
};

static const Name qwen2_tower_names[] = {
  {".ffn_gate.", ".mlp.gate_proj."}, {".ffn_up.", ".mlp.up_proj."},
  {".ffn_down.", ".mlp.down_proj."}, {"v.post_ln.", "visual.merger.ln_q."},
  {"mm.", "visual.merger.mlp."},     {0},
};

static const Name qwen3_tower_names[] = {
  {"v.position_embd.", "visual.pos_embed."},
  {"v.deepstack.", "visual.deepstack_merger_list."},
  {".fc", ".linear_fc"},
  {".ffn_up.", ".mlp.linear_fc1."},
  {".ffn_down.", ".mlp.linear_fc2."},
  {"v.post_ln.", "visual.merger.norm."},
  {"mm.0.", "visual.merger.linear_fc1."},
  {"mm.2.", "visual.merger.linear_fc2."},
  {0},
};

static void
apply_names(GString *name, const Name *names)
{
  for (; names->theirs != NULL; names++)
    g_string_replace(name, names->theirs, names->ours, 1);
}

/* That of the architecture @kind, or 0 if it is out of range. */
static int
number_at(const json_t *keys, const char *kind, const char *key, int absent)
{
  g_autofree char *whole = g_strconcat(kind, ".", key, NULL);
  const json_t *value = json_object_get(keys, whole);
  json_int_t number = value != NULL ? json_integer_value(value) : absent;

  return number > 0 && number <= MAX_NUMBER ? (int) number : 0;
}

/* Llama and Mistral have the rows of their queries and keys reordered. */
static gboolean
note_paired_heads(const json_t *keys, const char *kind, const char *name, GraftStoredTensor *tensor)
{
  gboolean is_query = strstr(name, ".attn_q.") != NULL;

  if (!is_query && strstr(name, ".attn_k.") == NULL)
    return TRUE;

  int heads = number_at(keys, kind, "attention.head_count", 0);
  tensor->paired_heads = is_query ? heads : number_at(keys, kind, "attention.head_count_kv", heads);
  return heads > 0 && tensor->paired_heads > 0 &&
         tensor->shape.dims[0] % (2 * (gint64) tensor->paired_heads) == 0;
}

static float
minus_one(float gain)
{
  return gain - 1;
}

static float
log_of_negative(float rate)
{
  return logf(-rate);
}

/* The layers that predict further tokens are numbered after the model's own. */
static gboolean
is_prediction_layer(const json_t *keys, const char *name)
{
  g_autoptr(GString) rest = g_string_new(name);
  int extra = number_at(keys, "qwen35", "nextn_predict_layers", 0), layer = 0;

  return extra > 0 && graft_name_take(rest, "blk.#.", &layer) &&
         layer >= number_at(keys, "qwen35", "block_count", 0) - extra;
}

static void
adapt_qwen35(GString *name, GraftStoredTensor *tensor)
{
  const gint64 *dims = tensor->shape.dims;

  if (g_str_has_suffix(name->str, ".ssm_a"))
    tensor->restore = log_of_negative;
  else if (g_str_has_suffix(name->str, "norm.weight") && strstr(name->str, ".ssm_") == NULL)
    tensor->restore = minus_one;
  else if (g_str_has_suffix(name->str, ".ssm_conv1d.weight") && tensor->shape.rank == 2)
    tensor->shape = GRAFT_SHAPE(dims[0], 1, dims[1]);
  apply_names(name, qwen35_names);
  apply_names(name, decoder_names);
}

static void
adapt_tower(const json_t *keys, GString *name)
{
  const char *type = graft_json_get_string(keys, "clip.projector_type");
  gboolean is_qwen3 = g_strcmp0(type, "qwen3vl_merger") == 0;

  if (is_qwen3 || g_strcmp0(type, "qwen2.5vl_merger") == 0) {
    apply_names(name, tower_names);
    apply_names(name, is_qwen3 ? qwen3_tower_names : qwen2_tower_names);
  }
}

gboolean
graft_llama_cpp_adapt(const json_t *keys, GString *name, GraftStoredTensor *tensor)
{
  const char *kind = graft_json_get_string(keys, "general.architecture");

  if (kind == NULL)
    return TRUE;

  gboolean is_llama = g_strv_contains(GRAFT_STRINGS("llama", "mistral3"), kind);
  if (is_llama && !note_paired_heads(keys, kind, name->str, tensor))
    return FALSE;
  if (is_llama || g_strv_contains(GRAFT_STRINGS("qwen2", "qwen2vl", "qwen3", "qwen3vl"), kind))
    apply_names(name, decoder_names);
  else if (g_str_equal(kind, "qwen35") && !is_prediction_layer(keys, name->str))
    adapt_qwen35(name, tensor);
  else if (g_str_equal(kind, "clip"))
    adapt_tower(keys, name);
  return TRUE;
}

/* The letters and digits of a file's @name, without its extension and a type such as Q4_K_M. */
static char *
bare_name(const char *name)
{
  g_autoptr(GRegex) dropped = g_regex_new(
    "(?:[-_.](?:ud-)?(?:i?q\\d\\w*|b?fp?16|fp?32))?\\.gguf$|[^a-z0-9]", G_REGEX_RAW, 0, NULL);
  g_autofree char *lower = g_ascii_strdown(name, -1);

  return g_regex_replace_literal(dropped, lower, -1, 0, "", 0, NULL);
}

/* Of several, the shortest name is this model's, and the others are those of its fine-tunes. */
char *
graft_llama_cpp_find_mmproj(const char *path)
{
  g_autofree char *folder = g_path_get_dirname(path), *name = g_path_get_basename(path);
  g_autofree char *model = bare_name(name);
  g_autoptr(GPtrArray) others =
    graft_has_extension(name, "gguf") && *model != '\0' ? graft_folder_list(folder, NULL) : NULL;
  const char *best = NULL;
  gsize shortest = G_MAXSIZE;

  for (guint i = 0; others != NULL && i < others->len; i++) {
    g_autofree char *other = bare_name(others->pdata[i]);

    if (graft_has_extension(others->pdata[i], "gguf") && strstr(other, "mmproj") != NULL &&
        strstr(other, model) != NULL && strlen(other) < shortest) {
      best = others->pdata[i];
      shortest = strlen(other);
    }
  }
  return best != NULL ? g_build_filename(folder, best, NULL) : NULL;
}
