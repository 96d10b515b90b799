#include "train/distributed/sync-check.h"

#include "build-config.h"
#include "cuda/autotune.h"

/* Gathers @all, and sets @other to the first rank whose @size bytes are not rank 0's, or to 0. */
static gboolean
find_mismatch(GraftProcessGroup *group, const void *mine, gsize size, char **all, int *other,
              GError **error)
{
  *all = g_malloc0_n(group->size, size);
  *other = 0;
  if (!graft_process_group_gather(group, mine, *all, size, error))
    return FALSE;
  for (int rank = group->size - 1; rank > 0; rank--)
    if (memcmp(*all, *all + rank * size, size) != 0)
      *other = rank;
  return TRUE;
}

/* Whatever could make an update round differently. With one version of Graft, all have the same
 * options to compare. */
static gboolean
compare_devices(GraftProcessGroup *group, const GraftDevice *device, GError **error)
{
  char identity[512] = "";
  g_autofree char *all = NULL;
  int other = 0;

  if (device->gpu >= 0)
    g_snprintf(identity, sizeof identity, "Graft %s, %s, %s", GRAFT_VERSION, device->backend->gpu,
               graft_type_name(device->precision));
  else
    g_strlcpy(identity, device->identity, sizeof identity);
  return find_mismatch(group, identity, sizeof identity, &all, &other, error) &&
         (other == 0 ||
          graft_refuse(error,
                       _("Rank 0 computes with “%s”, and rank %d with “%s”. Give all ranks the "
                         "same kind of device, --precision and --threads."),
                       all, other, all + other * sizeof identity));
}

/* Paths may differ between computers, and what they lead to is compared instead. Memory settings
 * change no result. */
static gboolean
must_match(const GraftOption *option)
{
  return (option->group != GRAFT_GROUP_DEVICE || option->type == GRAFT_OPTION_SWITCH) &&
         option->type < GRAFT_OPTION_FOLDER && !(option->flags & (GRAFT_PATHS | GRAFT_CONCEPTS));
}

/* Unless all ranks have this @digest, it refuses the option with @key. The message's @format takes
 * the first rank that differs, and perhaps the key. */
static gboolean
check_digest(GraftProcessGroup *group, GraftDigest digest, const char *key, const char *format,
             GError **error)
{
  g_autofree char *all = NULL;
  int other = 0;

  return find_mismatch(group, &digest, sizeof digest, &all, &other, error) &&
         (other == 0 || graft_refuse_option(error, key, format, other, key));
}

static gboolean
compare_options(GraftProcessGroup *group, const GraftOptions *options, GError **error)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *text = graft_options_get(options, option);

    if (must_match(option) &&
        !check_digest(group, graft_digest_add_text((GraftDigest){0}, text), option->key,
                      _("Rank %d has another --%s than rank 0. Give all ranks the same options."),
                      error))
      return FALSE;
  }
  return TRUE;
}

static GraftDigest
digest_images(const GraftTrainingData *data)
{
  GraftDigest both[] = {graft_collection_digest(data->main),
                        data->regularisation != NULL ? graft_collection_digest(data->regularisation)
                                                     : (GraftDigest){0}};
  return graft_digest(both, sizeof both);
}

static gboolean
compare_files(GraftProcessGroup *group, const GraftSetup *setup, GError **error)
{
  return check_digest(group, setup->fingerprint, "model",
                      _("Rank %d has another model than rank 0. Give all ranks the same files."),
                      error) &&
         check_digest(
           group, digest_images(&setup->data), "images",
           _("Rank %d has other images or captions than rank 0. Give all ranks the same files."),
           error);
}

/* Files come before options, some of which follow from them. */
gboolean
graft_sync_check_setups(GraftProcessGroup *group, const GraftSetup *setup, GError **error)
{
  return group == NULL ||
         (graft_process_group_agree(group, error) && compare_devices(group, setup->device, error) &&
          compare_files(group, setup, error) && compare_options(group, setup->options, error));
}

gboolean
graft_sync_share_autotuning(GraftProcessGroup *group, const GraftDevice *device, GError **error)
{
  if (group == NULL || device->gpu < 0)
    return TRUE;

  json_t *choices = graft_autotune_choices(device->backend);
  g_autofree guint64 *sizes = g_new0(guint64, group->size);
  guint64 size = json_dumpb(choices, NULL, 0, JSON_COMPACT);

  if (!graft_process_group_agree(group, error) ||
      !graft_process_group_gather(group, &size, sizes, sizeof size, error))
    return FALSE;

  g_autofree char *own = g_malloc0(sizes[0]), *all = g_malloc_n(group->size, sizes[0]);
  if (graft_is_main_process(group))
    json_dumpb(choices, own, size, JSON_COMPACT);
  if (!graft_process_group_gather(group, own, all, sizes[0], error))
    return FALSE;
  json_object_update_new(choices, json_loadb(all, sizes[0], 0, NULL));
  return TRUE;
}

gboolean
graft_sync_check_adapters(GraftProcessGroup *group, const GraftSetup *setup, int step,
                          GError **error)
{
  g_autofree float *masters = g_new0(float, setup->lora->elements);

  if (!graft_engine_read_slot(setup->pipeline->engine, GRAFT_SLOT_MASTERS, masters, error))
    return FALSE;

  GraftDigest digest = graft_digest(masters, setup->lora->elements * sizeof(float));
  return graft_process_group_agree(group, error) &&
         check_digest(group, graft_digest_add(digest, &step, sizeof step), "init-lora",
                      _("Rank %d starts from another LoRA than rank 0. All ranks must see the "
                        "same run folder, and the same --init-lora."),
                      error);
}
