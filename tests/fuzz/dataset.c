/* Tables of captions, JSON files beside images, and the frames of animations. */
#include "base/file.h"
#include "dataset/metadata.h"
#include "fuzz.h"
#include "io/video/animated-image.h"

static gboolean
has_rows(const char *text, const char *name)
{
  g_autoptr(GraftMetadata) table = graft_metadata_parse(text, name, fuzz_folder());

  g_assert_cmpuint(table->rows->len + table->faults->len, >, 0);
  for (guint i = 0; i < table->rows->len; i++) {
    const GraftMetadataRow *row = table->rows->pdata[i];

    g_assert_true(g_path_is_absolute(row->image));
    g_assert_true(g_utf8_validate(row->caption->str, -1, NULL));
  }
  return table->rows->len > 0;
}

gboolean
fuzz_captions(const char *data, gsize size)
{
  g_autoptr(GBytes) content = g_bytes_new_static(data, size);
  g_autofree char *text = graft_text_decode(content, NULL);
  g_autoptr(GError) error = NULL;

  if (text == NULL)
    return FALSE;

  g_autofree char *caption = graft_metadata_parse_caption(text, "a.json", &error);
  gboolean taken = caption != NULL && *caption != '\0';

  fuzz_outcome(caption != NULL, error);
  taken |= has_rows(text, "metadata.csv");
  taken |= has_rows(text, "metadata.json");
  taken |= has_rows(text, "metadata.jsonl");
  return taken;
}

gboolean
fuzz_animation(const char *data, gsize size)
{
  return graft_animation_kind((const guint8 *) data, size) != GRAFT_ANIMATION_NONE;
}
