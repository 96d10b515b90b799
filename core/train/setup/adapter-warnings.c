#include "train/setup/adapter-warnings.h"

#include "lora-files/export.h"

/* Whether @lora, which may be NULL, has an adapter that diffusers has no keys for. */
static gboolean
is_beyond_diffusers(const GraftModel *model, const GraftLora *lora)
{
  for (guint i = 0; lora != NULL && i < lora->adapters->len; i++)
    if (lora->has_gains || graft_adapter_needs_comfy_name(model, lora->adapters->pdata[i]))
      return TRUE;
  return FALSE;
}

/* NULL if Graft, ComfyUI and diffusers all do. */
static const char *
compatibility_warning(const GraftSetup *setup)
{
  const GraftModel *model = setup->model;
  gboolean kohya = graft_lora_has_kohya_layout(setup->options, model),
           is_native = graft_lora_find_native_only(model, setup->extras.carried) != NULL,
           is_lora = setup->options->adapter == GRAFT_ADAPTER_LORA;

  if (is_native && setup->options->layout == GRAFT_LAYOUT_DIFFUSERS)
    return _("In diffusers’ layout, ComfyUI would leave out some layers of the LoRA that training "
             "starts from. For ComfyUI, set --layout to auto.");
  if (is_lora && model->family->lora.prefers_kohya && !kohya)
    return _("This LoRA is written for Graft and diffusers. ComfyUI would leave out all its "
             "attention layers. For ComfyUI, set --layout to auto.");
  if (is_beyond_diffusers(model, setup->lora) ||
      is_beyond_diffusers(model, setup->extras.carried) || (is_native && (kohya || !is_lora)))
    return _("This file is written for Graft and ComfyUI. It keeps parts of the LoRA that "
             "training starts from, which diffusers may refuse or leave out.");
  if (is_lora)
    return NULL;
  if (setup->options->adapter == GRAFT_ADAPTER_DORA)
    return kohya
             ? _("This DoRA is written for Graft and ComfyUI. Other programs read its "
                 "magnitudes differently, or not at all. For diffusers, set --layout diffusers.")
             : _("This DoRA is written for Graft, diffusers and peft. ComfyUI would leave out "
                 "its magnitudes. For ComfyUI, set --layout kohya.");
  if (model->family->lora.prefers_kohya && !kohya)
    return _("This LoKr has peft’s keys, which Graft loads. For ComfyUI, set --layout kohya.");
  return _("This LoKr is written for Graft and ComfyUI. Of the models that Graft trains, diffusers "
           "loads LoKr only for FLUX.2 and Z-Image, and only with --layout auto or diffusers.");
}

static gboolean
has_convolutions(const GraftLora *lora)
{
  for (guint i = 0; i < lora->adapters->len; i++)
    if (graft_layer_has_window(((const GraftAdapter *) lora->adapters->pdata[i])->layer))
      return TRUE;
  return FALSE;
}

void
graft_adapter_warnings(const GraftSetup *setup, GStrvBuilder *warnings)
{
  const GraftOptions *options = setup->options, *given = setup->given;
  gboolean finds_rate = graft_optimizers[options->optimizer].finds_rate;
  const char *compatibility = compatibility_warning(setup);

  if (compatibility != NULL)
    g_strv_builder_add(warnings, compatibility);
  if ((options->conv_rank != GRAFT_AUTO || options->conv_alpha != GRAFT_AUTO) &&
      !has_convolutions(setup->lora))
    g_strv_builder_add(warnings, _("No 3×3 convolution is among the layers, so --conv-rank and "
                                   "--conv-alpha have no effect. With a UNet, set --layers all."));
  if (finds_rate && options->learning_rate <= 0.1)
    g_strv_builder_add(warnings, _("Prodigy adapts the learning rate by itself, and a value so far "
                                   "below 1 holds it back. Set --learning-rate 1."));
  if (finds_rate && given->text_encoder_rate > 0 &&
      given->text_encoder_rate != options->text_encoder_rate)
    g_strv_builder_add(warnings,
                       _("Prodigy has one learning rate for all layers, so the text encoder "
                         "takes --learning-rate rather than --text-encoder-rate."));
}
