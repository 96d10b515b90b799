#include "models/shared-encoders.h"

void
graft_flux2_configure_latents(GraftModel *model)
{
  model->latents = ((GraftVae *) model->vae)->latents;
  model->latents.channels *= 4;
  model->latents.patched = TRUE;
  model->latents.multiple = model->latents.stride *= 2;
}

gboolean
graft_flux2_calibrate(GraftModel *model, GError **error)
{
  const GraftNetwork *vae = model->vae;
  GraftLatentSpec *latents = &model->latents;
  float epsilon = (float) graft_config_positive(vae->config, "batch_norm_eps", 1e-4);

  if (!graft_weights_read(vae->weights, "bn.running_mean", latents->mean, latents->channels,
                          error) ||
      !graft_weights_read(vae->weights, "bn.running_var", latents->scale, latents->channels, error))
    return FALSE;
  for (int c = 0; c < latents->channels; c++)
    latents->scale[c] = 1 / sqrtf(latents->scale[c] + epsilon);
  return TRUE;
}

const GraftPromptFormat graft_qwen_image_template = {
  "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
  "quantity, text, spatial relationships of the objects and background:<|im_end|>\n"
  "<|im_start|>user\n",
  "<|im_end|>\n<|im_start|>assistant\n", "<|im_start|>", .dropped = 34};

void
graft_qwen_image_configure_latents(GraftModel *model)
{
  model->latents = ((GraftCausalVae *) model->vae)->latents;
  model->latents.multiple *= 2;
  model->latents.sampled = TRUE;
}

GraftText
graft_qwen_encode_with_images(const GraftModel *model, const GraftScope *scopes,
                              const GraftBatchShape *shape)
{
  return graft_llm_encode_with_images(scopes, shape);
}
