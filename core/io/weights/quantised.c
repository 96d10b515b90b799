#include "io/weights/quantised.h"

#include "io/config.h"
#include "io/weights/repack.h"

#include <math.h>

#define MAX_DESCRIPTION_BYTES 4096
#define DEFAULT_CONVROT_GROUP 256

static const struct {
  const char *ending, *format;
} unreadable[] = {
  {".bitsandbytes__nf4", "NF4"}, {".bitsandbytes__fp4", "FP4"},
  {".SCB", "LLM.int8"},          {".qweight", "SVDQuant/AWQ/GPTQ"},
  {".pre_quant_scale", "AWQ"},   {".weight_scale_inv", "block-fp8"},
  {".weight._data", "Quanto"},
};

static gboolean
refuse_format(const GraftStoredTensor *tensor, const char *format, GError **error)
{
  return graft_refuse(error,
                      _("“%s” is quantised as %.40s (see “%s”), which Graft cannot read. Use a "
                        "version in bf16, fp16, fp8, int8 ConvRot, NVFP4 or GGUF."),
                      tensor->file->path, format, tensor->name);
}

static gboolean
refuse_damaged(const GraftStoredTensor *tensor, GError **error)
{
  return graft_refuse_damaged_tensor(error, tensor->file->path, tensor->name);
}

json_t *
graft_quantised_layers(const GraftSafetensors *file, GError **error)
{
  const char *text = graft_safetensors_metadata(file, "_quantization_metadata");

  if (text == NULL)
    return json_object();
  if (!graft_json_check_size(text, strlen(text), GRAFT_MAX_JSON_VALUES, file->path, error))
    return NULL;

  g_autoptr(json_t) metadata = json_loads(text, 0, NULL);
  if (!json_is_object(json_object_get(metadata, "layers")))
    return graft_refuse_null(error,
                             _("“%s” has a damaged list of its quantised layers. Download or copy "
                               "it again."),
                             file->path);
  return json_incref(json_object_get(metadata, "layers"));
}

/* The tensor of the same layer as @weight whose name ends in @last instead. */
static const GraftStoredTensor *
find_beside(const GraftStoredTensor *weight, const char *last)
{
  int length = (int) (strlen(weight->name) - strlen("weight"));
  g_autofree char *name = g_strdup_printf("%.*s%s", length, weight->name, last);

  return graft_safetensors_find(weight->file, name);
}

static const GraftStoredTensor *
find_scales(const GraftStoredTensor *weight)
{
  const GraftStoredTensor *scales = find_beside(weight, "weight_scale");
  return scales != NULL ? scales : find_beside(weight, "scale_weight");
}

/* Whether @scales have a byte for each @span values of a row, in cuBLAS's tiles. */
static gboolean
fills_tiles(const GraftStoredTensor *weight, const GraftStoredTensor *scales, int span)
{
  gint64 rows = weight->shape.dims[0], columns = weight->shape.dims[1];

  return weight->shape.rank == 2 && columns % span == 0 &&
         scales->size == graft_tiled_scale_bytes(rows, columns / span);
}

/* A header lacks the descriptions that are tensors. Of the formats that Graft reads, the types
 * leave one, apart from a rotation, which changes no shape. Where they leave none, the file is
 * refused. */
static json_t *
presume_description(const GraftStoredTensor *weight, GError **error)
{
  const GraftStoredTensor *scales = find_scales(weight);

  if (g_str_equal(weight->dtype, "U8") && find_beside(weight, "weight_scale_2") != NULL)
    return json_string("nvfp4");
  if (g_str_equal(weight->dtype, "F8_E4M3") && scales != NULL &&
      (!scales->usable || fills_tiles(weight, scales, 32)))
    return json_string("mxfp8");
  if (weight->usable || scales == NULL || g_str_equal(weight->dtype, "I8"))
    return json_object();
  refuse_format(weight, weight->dtype, error);
  return NULL;
}

/* The metadata's list comes first, as in ComfyUI. It may name a layer without the prefix that the
 * file gives it. Otherwise the description is a tensor of bytes beside the weight. */
static gboolean
find_description(const GraftStoredTensor *weight, const json_t *layers, json_t **description,
                 GError **error)
{
  g_autofree char *layer = g_strndup(weight->name, strlen(weight->name) - strlen(".weight"));
  const GraftStoredTensor *text = find_beside(weight, "comfy_quant");
  const char *dot = find_beside(weight, "weight_scale") != NULL ? strchr(layer, '.') : NULL;

  *description = json_incref(json_object_get(layers, layer));
  for (; *description == NULL && dot != NULL; dot = strchr(dot + 1, '.'))
    *description = json_incref(json_object_get(layers, dot + 1));
  if (*description != NULL || text == NULL)
    return TRUE;
  if (weight->file->is_only_header) {
    *description = presume_description(weight, error);
    return *description != NULL;
  }
  if (text->size <= MAX_DESCRIPTION_BYTES)
    *description = json_loadb(text->data, strnlen(text->data, text->size), 0, NULL);
  return json_is_object(*description) || refuse_damaged(text, error);
}

/* Some files have a format's settings in an object of their own. */
static const json_t *
find_setting(const json_t *description, const char *key)
{
  const json_t *value = json_object_get(description, key);
  return value != NULL ? value : json_object_get(json_object_get(description, "params"), key);
}

/* As Python would take it: anything but false, null and 0. */
static gboolean
is_rotated(const json_t *description)
{
  const json_t *value = find_setting(description, "convrot");

  return value != NULL && !json_is_false(value) && !json_is_null(value) &&
         !(json_is_number(value) && json_number_value(value) == 0);
}

/* Whether @scales are @count finite numbers in a row or a column. */
static gboolean
check_scales(const GraftStoredTensor *scales, gint64 count, GError **error)
{
  if (!scales->usable || graft_type_is_quantised(scales->type) ||
      graft_shape_elements(scales->shape) != count || (count > 1 && scales->shape.dims[0] != count))
    return refuse_format(scales, "block-fp8", error);
  for (gint64 i = 0; i < count; i++)
    if (!isfinite(graft_stored_value(scales, i)))
      return refuse_damaged(scales, error);
  return TRUE;
}

static gboolean
has_row_scales(const GraftStoredTensor *weight, const GraftStoredTensor *scales)
{
  return weight->shape.rank >= 2 && graft_shape_elements(scales->shape) != 1;
}

/* fp8 with a scale for the tensor or for each row. Other types may only have a scale of 1. */
static gboolean
interpret_floats(GraftStoredTensor *weight, const GraftStoredTensor *scales, GError **error)
{
  if (scales == NULL || !weight->usable)
    return TRUE;
  if (graft_type_is_fp8(weight->type) && has_row_scales(weight, scales)) {
    weight->type = weight->type == GRAFT_E4M3 ? GRAFT_SCALED_E4M3 : GRAFT_SCALED_E5M2;
    weight->separate.scales = scales;
    return check_scales(scales, weight->shape.dims[0], error);
  }
  if (!check_scales(scales, 1, error))
    return FALSE;
  if (!weight->file->is_only_header)
    weight->scale = graft_stored_value(scales, 0);
  return weight->scale == 1 || graft_type_is_fp8(weight->type) ||
         refuse_format(scales, weight->dtype, error);
}

/* Whether @weight is a matrix of single bytes in @dtype, and has @scales. */
static gboolean
check_codes(const GraftStoredTensor *weight, const char *dtype, const GraftStoredTensor *scales,
            GError **error)
{
  return (g_str_equal(weight->dtype, dtype) && weight->shape.rank == 2 && weight->size > 0 &&
          weight->size == (gsize) graft_shape_elements(weight->shape) && scales != NULL) ||
         refuse_damaged(weight, error);
}

static gboolean
interpret_int8(GraftStoredTensor *weight, const GraftStoredTensor *scales,
               const json_t *description, GError **error)
{
  const json_t *stated = find_setting(description, "convrot_groupsize");
  json_int_t group = !is_rotated(description) ? 1
                     : stated != NULL         ? json_integer_value(stated)
                                              : DEFAULT_CONVROT_GROUP;

  if (json_is_string(find_setting(description, "convrot")))
    return refuse_format(weight, "ConvRot", error);
  if (!check_codes(weight, "I8", scales, error) ||
      !check_scales(scales, has_row_scales(weight, scales) ? weight->shape.dims[0] : 1, error))
    return FALSE;
  if (group != 1 && group != 4 && group != 16 && group != 64 && group != 256) {
    g_autofree char *format = g_strdup_printf("ConvRot/%" JSON_INTEGER_FORMAT, group);
    return refuse_format(weight, format, error);
  }
  weight->usable = TRUE;
  weight->type = GRAFT_CONVROT;
  weight->separate = (GraftSeparateScales){scales, .group = (int) group};
  return weight->shape.dims[1] % group == 0 || refuse_damaged(weight, error);
}

static gboolean
take_tiled_scales(GraftStoredTensor *weight, const GraftStoredTensor *scales, int span,
                  GError **error)
{
  weight->usable = TRUE;
  weight->separate = (GraftSeparateScales){scales, .tiled = TRUE};
  return fills_tiles(weight, scales, span) || refuse_damaged(scales, error);
}

static gboolean
interpret_mxfp8(GraftStoredTensor *weight, const GraftStoredTensor *scales, GError **error)
{
  if (!check_codes(weight, "F8_E4M3", scales, error))
    return FALSE;
  weight->type = GRAFT_SCALED_E4M3;
  return take_tiled_scales(weight, scales, 32, error);
}

static gboolean
interpret_nvfp4(GraftStoredTensor *weight, const GraftStoredTensor *scales, GError **error)
{
  const GraftStoredTensor *overall = find_beside(weight, "weight_scale_2");

  if (!check_codes(weight, "U8", overall != NULL ? scales : NULL, error) ||
      !check_scales(overall, 1, error))
    return FALSE;
  weight->type = GRAFT_NVFP4;
  weight->scale = graft_stored_value(overall, 0);
  weight->shape.dims[1] *= 2;
  return take_tiled_scales(weight, scales, 16, error);
}

gboolean
graft_quantised_interpret(GraftStoredTensor *tensor, const json_t *layers, GError **error)
{
  g_autoptr(json_t) description = NULL;

  for (gsize i = 0; i < G_N_ELEMENTS(unreadable); i++)
    if (g_str_has_suffix(tensor->name, unreadable[i].ending))
      return refuse_format(tensor, unreadable[i].format, error);
  if (!g_str_has_suffix(tensor->name, ".weight"))
    return TRUE;
  if (!find_description(tensor, layers, &description, error))
    return FALSE;

  const char *format = json_is_string(description) ? json_string_value(description)
                                                   : graft_json_get_string(description, "format");
  const GraftStoredTensor *scales = find_scales(tensor);

  if (g_strcmp0(format, "int8_tensorwise") == 0 ||
      (format == NULL && description != NULL && g_str_equal(tensor->dtype, "I8")))
    return interpret_int8(tensor, scales, description, error);
  if (is_rotated(description))
    return refuse_format(tensor, format != NULL ? format : "ConvRot", error);
  if (g_strcmp0(format, "nvfp4") == 0)
    return interpret_nvfp4(tensor, scales, error);
  if (g_strcmp0(format, "mxfp8") == 0)
    return interpret_mxfp8(tensor, scales, error);
  if (format != NULL && !g_strv_contains(GRAFT_STRINGS("float8_e4m3fn", "float8_e5m2"), format))
    return refuse_format(tensor, format, error);
  /* Other programs rotate or order the same bytes differently, so nothing is guessed. */
  if (!tensor->usable && scales != NULL)
    return graft_refuse(error,
                        _("“%s” does not say how “%s” is quantised, as ComfyUI’s files do. Use a "
                          "version that was made for ComfyUI, or one in bf16 or GGUF."),
                        tensor->file->path, tensor->name);
  return interpret_floats(tensor, scales, error);
}

gboolean
graft_quantised_is_note(const GraftStoredTensor *tensor)
{
  const char *dot = strrchr(tensor->name, '.');

  return g_strv_contains(GRAFT_STRINGS("scale_weight", "weight_scale", "weight_scale_2",
                                       "scale_input", "input_scale", "comfy_quant", "scaled_fp8"),
                         dot != NULL ? dot + 1 : tensor->name);
}
