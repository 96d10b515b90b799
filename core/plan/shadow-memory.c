#include "plan/shadow-memory.h"

typedef struct {
  GraftBuffer buffer; /* without a tensor for scratch, and for what is left of one overwritten */
  GraftClock written, touched;
} Entry;

GraftShadowMemory
graft_shadow_new(gsize size)
{
  GraftShadowMemory shadow = {g_array_new(FALSE, FALSE, sizeof(Entry)), size};

  g_array_append_vals(shadow.entries,
                      &(Entry){.buffer.size = size, .touched.of[GRAFT_STREAM_COMPUTE] = 1}, 1);
  return shadow;
}

void
graft_shadow_clear(GraftShadowMemory *shadow)
{
  g_array_unref(shadow->entries);
}

static Entry *
entry_at(const GraftShadowMemory *shadow, guint index)
{
  return &g_array_index(shadow->entries, Entry, index);
}

/* Of the entry that has @offset. */
static guint
find(const GraftShadowMemory *shadow, gsize offset)
{
  guint low = 0, high = shadow->entries->len;

  while (high - low > 1)
    *(entry_at(shadow, (low + high) / 2)->buffer.offset <= offset ? &low : &high) =
      (low + high) / 2;
  return low;
}

static gboolean
is_over(const GraftClock *then, const GraftClock *now)
{
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    if (then->of[stream] > now->of[stream])
      return FALSE;
  return TRUE;
}

static const char *
check_place(const GraftShadowMemory *shadow, const GraftBuffer *buffer)
{
  if (buffer->offset % GRAFT_ALIGNMENT != 0)
    return "a buffer is misaligned";
  if (buffer->offset > shadow->size || graft_align(buffer->size) > shadow->size - buffer->offset)
    return "a buffer leaves its arena";
  return NULL;
}

const char *
graft_shadow_read(GraftShadowMemory *shadow, const GraftBuffer *buffer, GraftStream stream,
                  const GraftClock *now)
{
  Entry *entry = entry_at(shadow, find(shadow, buffer->offset));

  if (entry->buffer.tensor != buffer->tensor || entry->buffer.offset != buffer->offset ||
      entry->buffer.packed != buffer->packed)
    return "an operand has not arrived, or has been overwritten";
  if (!is_over(&entry->written, now))
    return "an operand is read without waiting for its copy";
  entry->touched.of[stream] = now->of[stream];
  return NULL;
}

static Entry
remnant(Entry entry, gsize begin, gsize end)
{
  entry.buffer = (GraftBuffer){.offset = begin, .size = end - begin};
  return entry;
}

/* Puts @count @pieces in the place of @n_old entries from @first on, and moves the rest once. */
static void
splice(GraftShadowMemory *shadow, guint first, guint n_old, const Entry *pieces, guint count)
{
  if (count > n_old)
    g_array_insert_vals(shadow->entries, first, pieces, count - n_old);
  else if (count < n_old)
    g_array_remove_range(shadow->entries, first, n_old - count);
  memcpy(entry_at(shadow, first), pieces, count * sizeof(Entry));
}

const char *
graft_shadow_write(GraftShadowMemory *shadow, const GraftBuffer *buffer, GraftStream stream,
                   const GraftClock *now)
{
  const char *fault = check_place(shadow, buffer);
  gsize end = buffer->offset + graft_align(buffer->size);
  Entry pieces[3], fresh = {.buffer = *buffer};
  guint count = 0;

  if (fault != NULL)
    return fault;

  guint first = find(shadow, buffer->offset), last = find(shadow, end - 1);
  for (guint i = first; i <= last; i++)
    if (!is_over(&entry_at(shadow, i)->touched, now))
      return "memory is overwritten without waiting for its last use";

  const GraftBuffer *before = &entry_at(shadow, first)->buffer,
                    *after = &entry_at(shadow, last)->buffer;
  fresh.buffer.size = end - buffer->offset;
  fresh.written.of[stream] = fresh.touched.of[stream] = now->of[stream];
  if (before->offset < buffer->offset)
    pieces[count++] = remnant(*entry_at(shadow, first), before->offset, buffer->offset);
  pieces[count++] = fresh;
  if (after->offset + after->size > end)
    pieces[count++] = remnant(*entry_at(shadow, last), end, after->offset + after->size);

  splice(shadow, first, last + 1 - first, pieces, count);
  return NULL;
}
