#include "vision/offer.h"

#include "base/file.h"
#include "base/format.h"
#include "io/hub/hub.h"

/* A file has its name in the snapshot only once it is whole. Shards are named "…-of-…". */
gboolean
graft_offer_is_on_disk(const GraftOffer *offer)
{
  GraftHub *hub = graft_hub_new(offer->id, NULL);
  g_autofree char *snapshot = graft_hub_cached_snapshot(hub);
  g_autoptr(GPtrArray) names = snapshot != NULL ? graft_folder_list(snapshot, NULL) : NULL;
  guint64 found = 0, wanted = 1;

  graft_hub_free(hub);
  for (guint i = 0; names != NULL && i < names->len; i++) {
    const char *total = strstr(names->pdata[i], "-of-");

    if (!graft_has_extension(names->pdata[i], "safetensors"))
      continue;
    found++;
    if (total != NULL)
      wanted = g_ascii_strtoull(total + strlen("-of-"), NULL, 10);
  }
  return found >= wanted;
}

char *
graft_offer_describe(const GraftOffer *offer)
{
  return g_strdup_printf("%s (%s, %s)", offer->title, graft_format_bytes(offer->bytes).text,
                         offer->licence);
}

void
graft_offer_announce(const GraftOffer *offer, const GraftProgress *progress)
{
  if (offer == NULL || graft_offer_is_on_disk(offer))
    return;

  g_autofree char *model = graft_offer_describe(offer);
  g_autofree char *text = g_strdup_printf(_("Downloading %s from “%s”."), model, offer->id);
  graft_progress_notify(progress, text);
}

void
graft_offer_explain(const GraftOffer *offer, GError **error)
{
  if (offer == NULL || error == NULL || g_error_matches(*error, G_IO_ERROR, G_IO_ERROR_CANCELLED) ||
      graft_offer_is_on_disk(offer))
    return;

  g_autofree char *model = graft_offer_describe(offer);
  g_prefix_error(error, _("%s is not on this computer yet. "), model);
}
