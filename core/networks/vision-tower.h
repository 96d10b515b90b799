/* The vision transformers of Qwen2.5-VL and Qwen3-VL, which turn images of any shape into tokens
 * for their language models. The first attends within windows. The second has a table of positions,
 * and also gives the features of some earlier blocks (DeepStack; Meng et al., 2024). */
#pragma once

#include "networks/network.h"

#define GRAFT_MAX_DEEPSTACK 4
#define GRAFT_MAX_TOWER_BLOCKS 64

typedef struct {
  GraftNetwork parent;
  gboolean is_qwen3;
  int width, hidden_width, heads, blocks, out_width;
  int patch;                /* pixels along its side; 2×2 patches make one token */
  int window;               /* tokens along its side, or 0 */
  guint64 sees_whole_image; /* a bit for each block that has no windows */
  int table_side;           /* of the table of positions, or 0 */
  int deepstack[GRAFT_MAX_DEEPSTACK], n_deepstack;

  /* llama.cpp's file has a patch embedding for each frame, numbers DeepStack's mergers by their
   * blocks, and keeps Qwen2.5-VL's q, k and v apart. */
  gboolean is_mmproj;

  /* A family sets these. */
  int channels; /* of the pixels that it is given */
  int area;     /* if not 0, each image is first scaled to about so many pixels */
} GraftVisionTower;

extern const GraftNetworkClass graft_vision_tower_class;

/* The columns and rows of the tokens for an image of @size pixels. */
GraftSize graft_vision_tower_grid(const GraftVisionTower *tower, GraftSize size);

/* Where the token at @row and @column of a @grid is among its image's. */
int graft_vision_tower_index(const GraftVisionTower *tower, GraftSize grid, int row, int column);

/* Each is [1, the tokens of one image after another, out width]. */
typedef struct {
  GraftTensor *tokens, *deepstack[GRAFT_MAX_DEEPSTACK];
} GraftImageFeatures;

/* Of the references in @shape, of which there must be one at least. */
GraftImageFeatures graft_vision_tower_encode(GraftScope scope, const GraftBatchShape *shape);
