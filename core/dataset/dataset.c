#include "dataset/dataset.h"

#include "dataset/lerobot.h"

gboolean
graft_dataset_skips_videos(const GraftDataset *dataset)
{
  for (guint i = 0; i < dataset->skipped->len; i++)
    if (((const GraftSkipped *) dataset->skipped->pdata[i])->is_video)
      return TRUE;
  return FALSE;
}

static gboolean
refuse_robot(const GraftDataset *dataset, const char *folder, GError **error)
{
  const GraftSkipped *first = dataset->skipped->len > 0 ? dataset->skipped->pdata[0] : NULL;

  if (dataset->robot == NULL)
    return graft_refuse(error,
                        _("“%s” is a robot’s dataset. Choose a model that learns actions, such as "
                          "DreamZero, or set --images to a folder within it."),
                        folder);
  if (first == NULL)
    return graft_refuse(error, _("“%s” has no episodes. Record some, or choose another dataset."),
                        folder);
  return graft_refuse(
    error, _("No episode in “%s” can be used. Repair or replace them, starting with “%s”: %s"),
    folder, first->path, first->reason);
}

gboolean
graft_dataset_check(const GraftDataset *dataset, const char *folder, GError **error)
{
  if (dataset->pictures->len > 0)
    return TRUE;
  if (graft_is_robot_folder(folder))
    return refuse_robot(dataset, folder, error);
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->unpaired)
      return graft_refuse(error,
                          _("No picture in “%s” can be used. Each needs sources with its name, or "
                            "with NAME_0, NAME_1 and so on, starting with “%s”: %s"),
                          folder, skipped->path, skipped->reason);
    if (skipped->damaged)
      return graft_refuse(
        error, _("No picture in “%s” can be used. Repair or replace them, starting with “%s”: %s"),
        folder, skipped->path, skipped->reason);
  }
  if (graft_dataset_skips_videos(dataset))
    return graft_refuse(error,
                        _("“%s” has videos but no pictures. Choose a model that learns from "
                          "videos, or set --images to a folder of pictures."),
                        folder);
  return graft_refuse(
    error, _("There are no pictures in “%s”. Set --images to a folder of JPEG, PNG or WebP files."),
    folder);
}
