#include "nn/adaln.h"

GraftAdaLn
graft_adaln_chunk(GraftTensor *vectors, gint64 width, int index)
{
  GraftTensor *chunks[3];

  for (int i = 0; i < 3; i++)
    chunks[i] = graft_op_channels(vectors, (3L * index + i) * width, width);
  return (GraftAdaLn){chunks[0], chunks[1], .gate = chunks[2]};
}

GraftAdaLn
graft_adaln_pair(GraftTensor *vectors)
{
  gint64 width = graft_channels(vectors) / 2;
  GraftTensor *shift = graft_op_channels(vectors, 0, width);

  return (GraftAdaLn){shift, .scale = graft_op_channels(vectors, width, width)};
}

static GraftTensor *
before(GraftTensor *x, gint64 tokens)
{
  return graft_op_tokens(x, 0, GRAFT_SHAPE(graft_batch(x), tokens, graft_channels(x)));
}

static GraftTensor *
after(GraftTensor *x, gint64 tokens)
{
  return graft_op_tokens(x, tokens,
                         GRAFT_SHAPE(graft_batch(x), graft_tokens(x) - tokens, graft_channels(x)));
}

GraftTensor *
graft_adaln_modulate(GraftTensor *x, GraftAdaLn adaln)
{
  return graft_op_modulate(x, (GraftModulation){1, adaln.scale, .shift = adaln.shift});
}

GraftTensor *
graft_adaln(GraftTensor *x, GraftAdaLn adaln, float epsilon)
{
  gint64 tokens = adaln.prefix_tokens;
  GraftTensor *first = tokens > 0 ? graft_adaln(before(x, tokens), *adaln.prefix, epsilon) : NULL;
  GraftTensor *rest = graft_op_layer_norm(tokens > 0 ? after(x, tokens) : x, NULL, NULL, epsilon);

  rest = graft_adaln_modulate(rest, adaln);
  return tokens > 0 ? graft_op_join(first, rest) : rest;
}

GraftTensor *
graft_adaln_gate(GraftTensor *x, GraftTensor *h, GraftAdaLn adaln)
{
  gint64 tokens = adaln.prefix_tokens;

  if (tokens == 0)
    return graft_op_modulate(h, (GraftModulation){0, adaln.gate, .addend = x});

  GraftTensor *first = before(x, tokens), *rest = after(x, tokens);

  first = graft_adaln_gate(first, before(h, tokens), *adaln.prefix);
  adaln.prefix_tokens = 0;
  return graft_op_join(first, graft_adaln_gate(rest, after(h, tokens), adaln));
}
