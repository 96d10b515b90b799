#include "networks/mmdit.h"

static GraftTensor *
linear(const GraftMmditSpec *spec, GraftScope scope, const char *name, GraftTensor *x, gint64 width)
{
  return (spec->biased ? graft_linear : graft_linear_unbiased)(graft_in(scope, "%s", name), x,
                                                               width);
}

/* What diffusers calls the attention's layers, for each stream. */
typedef struct {
  const char *qkv[4], *norms[2], *out;
} Names;

static const Names text_names = {
  {"add_q_proj", "add_k_proj", "add_v_proj"}, {"norm_added_q", "norm_added_k"}, "to_add_out"};
static const Names image_names = {{"to_q", "to_k", "to_v"}, {"norm_q", "norm_k"}, "to_out.0"};

static void
project(const GraftMmditSpec *spec, GraftScope scope, const Names *names,
        const GraftMmditStream *stream, GraftTensor *qkv[3])
{
  GraftTensor *h = graft_adaln(stream->x, stream->attention, spec->epsilon);

  graft_linears(scope, names->qkv, h, graft_channels(h), spec->biased, qkv);
  for (int i = 0; i < 2; i++) {
    qkv[i] = graft_head_norm(graft_in(scope, "%s", names->norms[i]), qkv[i], spec->head_size,
                             spec->epsilon);
    qkv[i] = graft_op_rotate(qkv[i], stream->angles, FALSE);
  }
}

void
graft_mmdit_block(const GraftMmditSpec *spec, GraftScope scope, GraftMmditStream *text,
                  GraftMmditStream *image, GraftMlp *mlp, const void *data)
{
  GraftScope attention = graft_in(scope, "attn");
  GraftTensor *of_text[3], *of_image[3];

  project(spec, attention, &image_names, image, of_image);
  project(spec, attention, &text_names, text, of_text);

  GraftTensor *q = graft_op_join(of_text[0], of_image[0]);
  GraftTensor *k = graft_op_join(of_text[1], of_image[1]);
  GraftTensor *v = graft_op_join(of_text[2], of_image[2]);
  GraftTensor *both = graft_op_attention(q, k, v, spec->heads, spec->attention_mask);

  for (int i = 0; i < 2; i++) {
    GraftMmditStream *stream = i == 0 ? image : text;
    GraftTensor *x = stream->x,
                *h = graft_op_tokens(both, i == 0 ? graft_tokens(text->x) : 0, x->shape);

    h = linear(spec, attention, (i == 0 ? image_names : text_names).out, h, graft_channels(x));
    x = graft_adaln_gate(x, h, stream->attention);
    h = mlp(data, graft_in(scope, "%s", stream->mlp_name),
            graft_adaln(x, stream->mlp, spec->epsilon));
    stream->x = graft_adaln_gate(x, h, stream->mlp);
  }
}

/* Unlike in the blocks, the scale comes first. */
GraftTensor *
graft_mmdit_head(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x, GraftTensor *vectors,
                 gint64 channels)
{
  gint64 width = graft_channels(x);
  GraftTensor *scale = graft_op_channels(vectors, 0, width),
              *shift = graft_op_channels(vectors, width, width);

  return linear(spec, scope, "proj_out",
                graft_adaln(x, (GraftAdaLn){shift, scale, NULL}, spec->epsilon), channels);
}

void
graft_rotary_configure(GraftRotary *rotary, GraftConfig *config, const char *key, int axes,
                       int head_size)
{
  graft_config_require(config, key, graft_config_length(config, key, GRAFT_MAX_AXES) == axes);
  for (int axis = 0; axis < axes; axis++) {
    rotary->channels[axis] = graft_config_int_at(config, key, axis, 2, 1024);
    graft_config_require(config, key, rotary->channels[axis] % 2 == 0);
    head_size -= rotary->channels[axis];
  }
  graft_config_require(config, key, head_size == 0);
}
