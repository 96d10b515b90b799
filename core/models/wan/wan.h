/* Wan as a model, and the members of its descriptor, for the families that are built on it. */
#pragma once

#include "models/wan/transformer.h"
#include "networks/causal-vae.h"
#include "networks/t5.h"
#include "networks/vit.h"

typedef struct {
  GraftModel parent;
  GraftT5 umt5;
  GraftCausalVae vae;
  GraftVit vision; /* if the family has an image encoder */
  GraftWanTransformer transformer;
} GraftWan;

extern const GraftKeyMap graft_wan_key_map; /* of the transformer */
extern const GraftNetworkFile graft_wan_transformer_file;

/* Configures the networks and the forms, and checks that they fit one another. */
gboolean graft_wan_configure_parts(GraftModel *model, GError **error);

gboolean graft_wan_load_tokenizer(GraftModel *model, GraftRepository *repository, GError **error);
void graft_wan_clear(GraftModel *model);
GraftTokens graft_wan_tokenize(const GraftModel *model, const char *text);
GraftText graft_wan_encode_text(const GraftModel *model, const GraftScope *scopes, int capacity);
GraftTensor *graft_wan_encode_image(const GraftModel *model, GraftScope scope, GraftTensor *pixels);
GraftTensor *graft_wan_decode_image(const GraftModel *model, GraftScope scope,
                                    GraftTensor *latents);
GraftTensor *graft_wan_encode_first_frame(const GraftModel *model, GraftScope scope,
                                          GraftTensor *view);
