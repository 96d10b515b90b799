/* Stable Diffusion XL in single files. */
#include "networks/clip.h"
#include "networks/unet.h"

static gboolean
recognise(GraftConfigInference unet, const GraftSafetensors *file, GraftPipelineConfig *pipeline)
{
  /* These two mark models of the same shape that are trained for another kind of diffusion. */
  if (!graft_infer_has(unet, "add_embedding.linear_1.") ||
      graft_safetensors_find(file, "edm_mean") != NULL ||
      graft_safetensors_find(file, "edm_vpred.sigma_max") != NULL)
    return FALSE;

  graft_infer_set_int(unet, "projection_class_embeddings_input_dim",
                      graft_infer_side(unet, 1, "add_embedding.linear_1.weight"));
  graft_unet_assume_head_size(unet, 64);
  *pipeline = (GraftPipelineConfig){
    "stabilityai/stable-diffusion-xl-base-1.0",
    .index = json_object(),
    .scheduler = graft_unet_file_scheduler(file, graft_unet_file_predicts_velocity(file, FALSE)),
    .prefixes =
      {
        [GRAFT_NETWORK_TEXT_ENCODER] = "conditioner.embedders.0.",
        [GRAFT_NETWORK_SECOND_TEXT_ENCODER] = "conditioner.embedders.1.",
        [GRAFT_NETWORK_VAE] = "first_stage_model.",
      },
    .constants =
      {
        [GRAFT_NETWORK_SECOND_TEXT_ENCODER] = "{'hidden_act': 'gelu'}",
        [GRAFT_NETWORK_VAE] = "{'scaling_factor': 0.13025}",
        [GRAFT_NETWORK_DENOISER] = ("{'addition_embed_type': 'text_time', 'sample_size': 128,"
                                    " 'use_linear_projection': true}"),
      },
  };
  return TRUE;
}

const GraftFamilyFiles graft_sdxl_files = {
  {
    [GRAFT_NETWORK_TEXT_ENCODER] = &graft_clip_file,
    [GRAFT_NETWORK_SECOND_TEXT_ENCODER] = &graft_clip_file,
    [GRAFT_NETWORK_VAE] = &graft_vae_file,
    [GRAFT_NETWORK_DENOISER] = &graft_unet_file,
  },
  recognise,
};
