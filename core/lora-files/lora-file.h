/* A LoRA file as a value: its tensors, the modules that they form, and its metadata. It is read,
 * changed and written with no model or device. bind.h matches it to a model's layers, and export.h
 * makes one from them. */
#pragma once

#include "base/array.h"
#include "io/weights/safetensors.h"

#define GRAFT_LORA_SUFFIX ".safetensors"

/* What peft saves. Only the config has the alpha. */
#define GRAFT_PEFT_WEIGHTS "adapter_model.safetensors"
#define GRAFT_PEFT_CONFIG "adapter_config.json"
#define GRAFT_PEFT_CONFIG_KEY "lora_adapter_metadata" /* where diffusers keeps it */

/* Metadata that marks a DoRA's magnitudes as being relative to the norms of the base weight. */
#define GRAFT_MAGNITUDES_KEY "graft.magnitudes"
#define GRAFT_MAGNITUDES_OVER_BASE "over-base"

typedef enum {
  GRAFT_LORA_DOWN,
  GRAFT_LORA_UP,
  GRAFT_LORA_ALPHA,
  GRAFT_LORA_MAGNITUDES,
  GRAFT_LORA_W2, /* a LoKr's large factor if it is whole; otherwise that is up·down */
  GRAFT_LORA_W1,
  GRAFT_LORA_W1_DOWN,
  GRAFT_LORA_W1_UP,
  GRAFT_N_LORA_ROLES,
} GraftLoraRole;

/* The tensors for one layer, whose keys are its name with an ending such as ".lora_down.weight". */
typedef struct {
  char *name;
  const GraftStoredTensor *tensors[GRAFT_N_LORA_ROLES]; /* NULL for those that it lacks */
} GraftLoraModule;

typedef struct {
  char *path;              /* that it was read from, or "" */
  GPtrArray *tensors;      /* all in their order, also those of no module, such as a ".diff" */
  GPtrArray *modules;      /* in the order of their first tensors */
  json_t *metadata;        /* an object of strings */
  json_t *peft_config;     /* NULL, or it has the alpha of the modules that lack their own */
  GraftDataType precision; /* that it is written in: fp32, unless precision.h sets another */

  GraftSafetensors *mapped; /* the rest is private */
  GHashTable *by_key, *by_name;
} GraftLoraFile;

GraftLoraFile *graft_lora_file_new(void);
GraftLoraFile *graft_lora_file_read(const char *path, GError **error);
void graft_lora_file_free(GraftLoraFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftLoraFile, graft_lora_file_free)

/* Both keep a DoRA's magnitudes in fp32, since rounding those changes the whole weight, and so an
 * alpha that would be rounded. The second borrows tensors until @writer is saved. */
gboolean graft_lora_file_write(const GraftLoraFile *file, const char *path, GError **error);
gboolean graft_lora_file_fill_writer(const GraftLoraFile *file, GraftTensorWriter *writer,
                                     GError **error);

/* Adds a tensor of zeros for the caller to fill. If the file has one with that key, or with that
 * role in the module, this takes its place and its key. */
float *graft_lora_file_add(GraftLoraFile *file, const char *name, const char *ending,
                           GraftShape shape);

/* Adds @tensor of another file, times @scale. FALSE unless all values are finite numbers. */
gboolean graft_lora_file_add_scaled(GraftLoraFile *file, const GraftStoredTensor *tensor,
                                    double scale);

#define graft_lora_file_module(file, name) g_hash_table_lookup((file)->by_name, name)
#define graft_lora_file_tensor(file, key) g_hash_table_lookup((file)->by_key, key)
#define graft_lora_file_get(file, key) graft_json_get_string((file)->metadata, key)
#define graft_lora_file_set(file, key, text) \
  json_object_set_new((file)->metadata, key, graft_json_string(text))

/* The type that most of its values are stored in: fp16, bf16, or fp32 for any other. */
GraftDataType graft_lora_file_stored_precision(const GraftLoraFile *file);

/* A copy in fp32, or NULL unless all values are finite floating-point numbers. */
float *graft_lora_tensor_values(const GraftStoredTensor *tensor);

/* NaN if it has no alpha of its own, or one that is no number. */
double graft_lora_module_alpha(const GraftLoraModule *module);

/* What alpha is divided by; 0 in a LoKr with whole factors. */
gint64 graft_lora_module_rank(const GraftLoraModule *module);

/* Whether ComfyUI ignores the tensor, so that it is no part of the change that people know a file
 * by: an embedding that OneTrainer or a web UI bundles, or lightx2v's change to a modulation. */
gboolean graft_lora_key_is_ignored(const char *key);

/* The steps that the LoRA at @path says it was trained for, or −1. */
int graft_lora_file_read_steps(const char *path);

#define graft_refuse_damaged_lora(error, file, name) \
  graft_refuse(error, _("In “%s”, “%s” is damaged. Export the LoRA again."), (file)->path, name)
#define graft_refuse_repeated_layer(error, file, name)                                  \
  graft_refuse(error, _("In “%s”, “%s” changes a layer twice. Export the LoRA again."), \
               (file)->path, name)
