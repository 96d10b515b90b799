/* What other trainers call the models that share a family's script. */
#include "models/aliases.h"

/* The folder that its makers publish has pickles. Its diffusers version has the same weights. */
#define WAN_FOLDER(name)                                          \
  {                                                               \
    "wan", .model = "Wan-AI/" name "-Diffusers", .copies = (name) \
  }

const GraftRelease graft_releases[] = {
  {"flux1", "kontext flux_kontext* *_flux_kontext*", .variant = "flux1-kontext"},
  {"qwen-image-2.1", "qwen_image_2", .model = "Qwen/Qwen-Image-2.1",
   .copies = "Comfy-Org/Qwen-Image-2.1"},
  {"qwen-image", "v2.1", .model = "Qwen/Qwen-Image-2.1"},
  {"krea2", "krea2:o_edit*", .variant = "krea2:o_edit", .is_untrainable = TRUE},
  {"qwen-image", "original", .musubi_key = "model_version"},
  {"qwen-image", "edit-2511 edit-v3 qwen_image_edit_plus:2511", .variant = "qwen-image-edit-2511"},
  {"qwen-image", "edit-2509 edit-v2 edit-v2+ qwen_image_edit_plus*",
   .variant = "qwen-image-edit-2509"},
  {"qwen-image", "edit edit-v1 qwen_image_edit", .variant = "qwen-image-edit",
   .is_untrainable = TRUE},
  {"wan", "t2v-1.3B t2[vi]-14B i2v-14B", .musubi_key = "task"},
  {"wan", "i2v-A14B wan22_14b_i2v* i2v-14b-2.2-* Wan2.2-I2V-A14B*",
   .model = "Wan-AI/Wan2.2-I2V-A14B-Diffusers",
   .copies = "Wan2.2-I2V-A14B ai-toolkit/Wan2.2-I2V-A14B-*", .has_experts = TRUE},
  {"wan", "t2v-A14B wan22_14b wan22_14b:* Wan2.2-T2V-A14B*",
   .model = "Wan-AI/Wan2.2-T2V-A14B-Diffusers",
   .copies = "Wan2.2-T2V-A14B ai-toolkit/Wan2.2-T2V-A14B-*", .has_experts = TRUE},
  {"wan", "ti2v-5B wan22_5b* ti2v-5b-2.2 Wan2.2-TI2V-5B*",
   .model = "Wan-AI/Wan2.2-TI2V-5B-Diffusers", .copies = "Wan2.2-TI2V-5B"},
  {"wan", .names = "wan_2_2*"},
  WAN_FOLDER("Wan2.1-T2V-1.3B"),
  WAN_FOLDER("Wan2.1-T2V-14B"),
  WAN_FOLDER("Wan2.1-I2V-14B-480P"),
  WAN_FOLDER("Wan2.1-I2V-14B-720P"),
  {0},
};

gboolean
graft_is_untrainable_name(const char *name)
{
  return g_regex_match_simple(
    "qwen.*(layered|edit(?!.*(2509|2511|plus)))|^wan.*(vace|flf2v|fun|s2v|animate)"
    "|^flux1(fill|canny|depth|redux)|^stablediffusion3",
    name, 0, 0);
}
