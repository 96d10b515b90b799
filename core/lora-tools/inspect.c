#include "lora-tools/inspect.h"

#include "lora-tools/sum.h"
#include "models/catalogue.h"

void
graft_lora_report_free(GraftLoraReport *report)
{
  g_strfreev(report->families);
  g_array_unref(report->blocks);
  json_decref(report->metadata);
  g_free(report);
}

GraftLoraReport *
graft_lora_report_new(const GraftLoraInput *input, GraftDataType precision, GArray *blocks)
{
  static const char *const layouts[] = {[GRAFT_KEYS_DIFFUSERS] = "diffusers",
                                        [GRAFT_KEYS_KOHYA] = "kohya",
                                        [GRAFT_KEYS_NATIVE] = "native"};
  g_autoptr(GStrvBuilder) families = g_strv_builder_new();
  GraftLoraReport report = {.type = input->has_lokr   ? "lokr"
                                    : input->has_dora ? "dora"
                                                      : "lora",
                            .layout = layouts[input->style],
                            .precision = graft_type_name(precision),
                            .layers = (int) input->file->modules->len,
                            .other_tensors = (int) input->loose->len,
                            .least_rank = G_MAXINT64,
                            .blocks = blocks,
                            .metadata = json_incref(input->file->metadata)};

  GRAFT_FOR_EACH (const GraftFamily, family, input->families) {
    g_strv_builder_add(families, family->name);
    report.family = input->families->len == 1 ? family->name : NULL;
  }
  report.families = g_strv_builder_end(families);
  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
    report.least_rank = MIN(report.least_rank, graft_lora_module_rank(module));
    report.rank = MAX(report.rank, graft_lora_module_rank(module));
  }
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, input->file->tensors)
    report.bytes += graft_type_bytes(precision, graft_shape_elements(tensor->shape));
  GRAFT_FOR_ELEMENTS (const GraftLoraBlock, block, blocks) {
    report.norm = hypot(report.norm, block->norm);
    report.lost = hypot(report.lost, block->lost);
  }
  return g_memdup2(&report, sizeof report);
}

char *
graft_lora_family_title(const char *name)
{
  const GraftFamily *family = graft_lora_find_family(name, NULL);

  return family->catalogue != NULL && family->catalogue->id != NULL
           ? graft_catalogue_family_title(family)
           : g_strdup(name);
}

GraftLoraReport *
graft_lora_inspect(const char *path, GraftLoraHints hints, const GraftProgress *progress,
                   GError **error)
{
  g_auto(GraftLoraInputs) inputs = {0};

  if (!graft_lora_inputs_open(&inputs, GRAFT_STRINGS(path), hints, progress, error))
    return NULL;

  GraftLoraInput *input = inputs.each->pdata[0];
  GArray *blocks = graft_lora_sum(&(GraftLoraSum){&input, .count = 1}, NULL, progress, error);

  return blocks != NULL
           ? graft_lora_report_new(input, graft_lora_file_stored_precision(input->file), blocks)
           : NULL;
}
