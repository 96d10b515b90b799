/* How other trainers choose among the families, and which they assume. */
#include "models/aliases.h"

#include <math.h>

const GraftTrainerDefaults graft_trainer_defaults[GRAFT_N_TRAINERS] = {
  [GRAFT_TRAINER_AI_TOOLKIT] = {.name = "sd1"},
  [GRAFT_TRAINER_ONETRAINER] = {.name = "STABLE_DIFFUSION_15",
                                .model = "stable-diffusion-v1-5/stable-diffusion-v1-5"},
  [GRAFT_TRAINER_SIMPLETUNER] = {.vae = "*sdxl*"},
};

const char *const graft_ai_toolkit_switches[] = {"is_v2",     "is_xl",       "is_flux",    "is_v3",
                                                 "is_pixart", "is_auraflow", "is_lumina2", NULL};

const GraftKohyaScript graft_kohya_scripts[] = {
  {"sdxl", "sdxl_train_network.py", .model = "stabilityai/stable-diffusion-xl-base-1.0"},
  {"flux1_checkbox", "flux_train_network.py",
   .own_fields = "ae clip_l t5xxl t5xxl_max_token_length apply_t5_attn_mask discrete_flow_shift "
                 "model_prediction_type timestep_sampling guidance_scale model_type"},
  {"sd3_checkbox", .script = "sd3_train_network.py"},
  {"hunyuan_image_checkbox", .script = "hunyuan_image_train_network.py"},
  {"anima_checkbox", "anima_train_network.py", .prefix = "anima_"},
  {"lumina_checkbox", .script = "lumina_train_network.py"},
  {.script = "train_network.py"},
};

const char graft_kohya_model_fields[] = "flux1_* sd3_* hunyuan_* anima_* lumina_*";
const char graft_kohya_lora_types[] = "standard flux1 anima *locon";

const GraftDiffusersScript graft_diffusers_scripts[] = {
  {"train_text_to_image_lora.py", "512", "16", 100, 1, 1e-4, 1e-2, NAN, NAN},
  {"train_text_to_image_lora_sdxl.py", "1024", "16", 100, 1, 1e-4, 1e-2, NAN, NAN},
  {"train_dreambooth_lora.py", "512", "4", 1, 50, 5e-4, 1e-2, NAN, NAN},
  {"train_dreambooth_lora_sdxl.py", "1024", "4", 1, 50, 1e-4, 1e-4, 5e-6, 1e-3},
  {"train_dreambooth_lora_*.py", "512", "4", 1, 50, 1e-4, 1e-4, 5e-6, 1e-3},
  {0},
};

const char graft_fine_tuning_scripts[] =
  "train_dreambooth* train_text_to_image* train_db.py sdxl_train.py";
