#include "plan/ledger.h"

typedef struct {
  GraftBuffer held; /* without a tensor for scratch, and for what is left of one overwritten */
  GraftClock written, touched;
} Entry;

GraftLedger
graft_ledger_new(gsize size)
{
  GraftLedger ledger = {g_array_new(FALSE, FALSE, sizeof(Entry)), size};

  g_array_append_vals(ledger.entries,
                      &(Entry){.held.size = size, .touched.of[GRAFT_STREAM_COMPUTE] = 1}, 1);
  return ledger;
}

void
graft_ledger_clear(GraftLedger *ledger)
{
  g_array_unref(ledger->entries);
}

static Entry *
entry_at(const GraftLedger *ledger, guint index)
{
  return &g_array_index(ledger->entries, Entry, index);
}

/* Of the entry that has @offset. */
static guint
find(const GraftLedger *ledger, gsize offset)
{
  guint low = 0, high = ledger->entries->len;

  while (high - low > 1)
    *(entry_at(ledger, (low + high) / 2)->held.offset <= offset ? &low : &high) = (low + high) / 2;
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
check_place(const GraftLedger *ledger, const GraftBuffer *buffer)
{
  if (buffer->offset % GRAFT_ALIGNMENT != 0)
    return "a buffer is misaligned";
  if (buffer->offset > ledger->size || graft_align(buffer->size) > ledger->size - buffer->offset)
    return "a buffer leaves its arena";
  return NULL;
}

const char *
graft_ledger_read(GraftLedger *ledger, const GraftBuffer *buffer, GraftStream stream,
                  const GraftClock *now)
{
  Entry *entry = entry_at(ledger, find(ledger, buffer->offset));

  if (entry->held.tensor != buffer->tensor || entry->held.offset != buffer->offset ||
      entry->held.packed != buffer->packed)
    return "an operand has not arrived, or has been overwritten";
  if (!is_over(&entry->written, now))
    return "an operand is read without waiting for its copy";
  entry->touched.of[stream] = now->of[stream];
  return NULL;
}

static Entry
remnant(Entry entry, gsize begin, gsize end)
{
  entry.held = (GraftBuffer){.offset = begin, .size = end - begin};
  return entry;
}

const char *
graft_ledger_write(GraftLedger *ledger, const GraftBuffer *buffer, GraftStream stream,
                   const GraftClock *now)
{
  const char *fault = check_place(ledger, buffer);
  gsize end = buffer->offset + graft_align(buffer->size);
  Entry pieces[3], fresh = {.held = *buffer};
  guint count = 0;

  if (fault != NULL)
    return fault;

  guint first = find(ledger, buffer->offset), last = find(ledger, end - 1);
  for (guint i = first; i <= last; i++)
    if (!is_over(&entry_at(ledger, i)->touched, now))
      return "memory is overwritten without waiting for its last use";

  const GraftBuffer *before = &entry_at(ledger, first)->held,
                    *after = &entry_at(ledger, last)->held;
  fresh.held.size = end - buffer->offset;
  fresh.written.of[stream] = fresh.touched.of[stream] = now->of[stream];
  if (before->offset < buffer->offset)
    pieces[count++] = remnant(*entry_at(ledger, first), before->offset, buffer->offset);
  pieces[count++] = fresh;
  if (after->offset + after->size > end)
    pieces[count++] = remnant(*entry_at(ledger, last), end, after->offset + after->size);

  if (count != last + 1 - first) {
    g_array_remove_range(ledger->entries, first, last + 1 - first);
    g_array_insert_vals(ledger->entries, first, pieces, count);
  } else {
    memcpy(entry_at(ledger, first), pieces, count * sizeof(Entry));
  }
  return NULL;
}
