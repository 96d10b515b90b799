#include "io/quantised.h"

#include "io/config.h"

#include <math.h>

static const struct {
  const char *ending, *format;
} signs[] = {
  {".bitsandbytes__nf4", "NF4"},
  {".bitsandbytes__fp4", "FP4"},
  {".SCB", "LLM.int8"},
  {".weight_scale_2", "NVFP4"},
  {".qweight", "SVDQuant/AWQ/GPTQ"},
  {".pre_quant_scale", "AWQ"},
  {".weight_scale_inv", "block-fp8"},
  {".weight._data", "Quanto"},
};

static gboolean
refuse_format(const GraftStoredTensor *tensor, const char *format, GError **error)
{
  return graft_refuse(error,
                      _("“%s” is quantised as %.40s (see “%s”), which Graft cannot read. Use a "
                        "version in fp8, fp16, bf16 or fp32."),
                      tensor->file->path, format, tensor->name);
}

/* ComfyUI describes a layer in JSON, which it keeps as a tensor of bytes. */
static gboolean
check_description(const GraftStoredTensor *tensor, GError **error)
{
  g_autoptr(json_t) description = json_loadb(tensor->data, tensor->size, 0, NULL);
  const char *format = graft_json_get_string(description, "format");

  if (json_is_true(json_object_get(description, "convrot")))
    format = "ConvRot";
  return format == NULL || g_strv_contains(GRAFT_STRINGS("float8_e4m3fn", "float8_e5m2"), format) ||
         refuse_format(tensor, format, error);
}

gboolean
graft_quantised_check(const GraftStoredTensor *tensor, GError **error)
{
  for (gsize i = 0; i < G_N_ELEMENTS(signs); i++)
    if (g_str_has_suffix(tensor->name, signs[i].ending))
      return refuse_format(tensor, signs[i].format, error);
  return !g_str_has_suffix(tensor->name, ".comfy_quant") || check_description(tensor, error);
}

static const GraftStoredTensor *
find_scale(const GraftStoredTensor *tensor)
{
  if (!g_str_has_suffix(tensor->name, "weight"))
    return NULL;

  g_autofree char *layer = g_strndup(tensor->name, strlen(tensor->name) - strlen("weight"));
  g_autofree char *newer = g_strconcat(layer, "weight_scale", NULL);
  g_autofree char *older = g_strconcat(layer, "scale_weight", NULL);
  const GraftStoredTensor *scale = graft_safetensors_find(tensor->file, newer);

  return scale != NULL ? scale : graft_safetensors_find(tensor->file, older);
}

gboolean
graft_quantised_scale(const GraftStoredTensor *tensor, float *scale, GError **error)
{
  const GraftStoredTensor *stored = find_scale(tensor);

  *scale = 1;
  if (stored == NULL)
    return TRUE;
  if (!stored->usable || graft_shape_elements(stored->shape) != 1)
    return refuse_format(stored, "block-fp8", error);
  graft_type_widen(stored->type, stored->data, scale, 1);
  if (!isfinite(*scale))
    return graft_refuse(error, _("“%s” is damaged at the tensor “%s”. Download or copy it again."),
                        stored->file->path, stored->name);
  return *scale == 1 || graft_type_is_fp8(tensor->type) ||
         refuse_format(stored, tensor->dtype, error);
}

gboolean
graft_quantised_is_note(const GraftStoredTensor *tensor)
{
  const char *dot = strrchr(tensor->name, '.');

  return g_strv_contains(GRAFT_STRINGS("scale_weight", "weight_scale", "scale_input", "input_scale",
                                       "comfy_quant", "scaled_fp8"),
                         dot != NULL ? dot + 1 : tensor->name);
}
