#include "nn/lora-transfer.h"

#include "base/array.h"

static gboolean
is_linear(const GraftAdapter *adapter)
{
  return !graft_is_dora(adapter) && !graft_has_gains(adapter) && !graft_is_whole(adapter);
}

gboolean
graft_lora_is_linear(const GraftLora *lora)
{
  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters)
    if (!is_linear(adapter))
      return FALSE;
  return TRUE;
}

static gboolean
is_plain(const GraftAdapter *adapter)
{
  return is_linear(adapter) && !graft_is_lokr(adapter) && graft_adapter_rank(adapter) > 0;
}

static gboolean
fits(const GraftAdapter *host, const GraftAdapter *guest, double strength)
{
  if (!g_str_equal(host->layer->path, guest->layer->path) ||
      host->fused.count != guest->fused.count || (host->scale == 0 && guest->scale != 0))
    return FALSE;
  if (is_plain(host) && is_plain(guest))
    return graft_adapter_rank(guest) <= graft_adapter_rank(host);
  for (int f = 0; f < GRAFT_N_FACTORS; f++)
    if (!graft_shape_equal(host->factors[f].shape, guest->factors[f].shape))
      return FALSE;
  return is_linear(host) || (strength == 1 && host->scale == guest->scale &&
                             host->strength == guest->strength && host->norm == guest->norm);
}

/* A lower rank leaves zeros: further rows of A, and further columns of B. */
static void
copy_adapter(float *to, const GraftAdapter *host, const float *from, const GraftAdapter *guest,
             double strength)
{
  float gain = (float) (host->scale != 0 ? strength * guest->scale / host->scale : strength);
  gint64 rank = graft_adapter_rank(guest), room = graft_adapter_rank(host);

  GRAFT_FOR_FACTORS (f, guest) {
    gint64 count = graft_factor_count(guest->factors[f]);
    gboolean is_b = &guest->factors[f] == &guest->b;
    gint64 width = is_b ? rank : count;

    for (gint64 row = 0; row * width < count; row++)
      memcpy(to + host->factors[f].offset + row * room,
             from + guest->factors[f].offset + row * width, width * sizeof(float));
  }
  for (gint64 i = 0; gain != 1 && i < graft_factor_count(guest->a); i++)
    to[host->a.offset + i] *= gain;
}

float *
graft_lora_transfer(const GraftLora *host, const GraftLora *guest, double strength)
{
  g_autofree float *values = g_new0(float, host->elements);
  guint count = guest != NULL ? guest->adapters->len : 0;

  if (count < host->adapters->len && !graft_lora_is_linear(host)) /* zeros would not leave it out */
    return NULL;
  for (guint i = 0; i < count; i++) {
    const GraftAdapter *adapter = guest->adapters->pdata[i];
    const GraftAdapter *place = graft_lora_find(host, adapter->layer->path);

    if (place == NULL || !fits(place, adapter, strength))
      return NULL;
    copy_adapter(values, place, guest->values, adapter, strength);
  }
  return g_steal_pointer(&values);
}
