/* The text of --blocks, then a line break and a layer's name. Every block gets a finite strength.
 */
#include "lora-tools/blocks.h"

#include "fuzz.h"
#include "io/config.h"

#include <math.h>

gboolean
fuzz_blocks(const char *data, gsize size)
{
  g_autofree char *text = g_strndup(data, size);
  g_auto(GStrv) lines = g_strsplit(text, "\n", 2);
  g_autoptr(GHashTable) blocks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GError) error = NULL;

  for (const char *const *name = GRAFT_STRINGS(
         "transformer.transformer_blocks.2.attn.to_q",
         "transformer.transformer_blocks.10.attn.to_q", "lora_unet_single_blocks_0_linear1",
         "lora_te1_text_model", "transformer.proj_out", lines[0] != NULL ? lines[1] : NULL);
       *name != NULL; name++)
    g_hash_table_add(blocks, graft_block_of(*name));

  g_autoptr(GHashTable) strengths = graft_blocks_parse(lines[0], blocks, &error);
  if (!fuzz_outcome(strengths != NULL, error))
    return FALSE;

  g_autoptr(GList) values = g_hash_table_get_values(strengths);
  g_assert_cmpuint(g_hash_table_size(strengths), ==, g_hash_table_size(blocks));
  for (const GList *link = values; link != NULL; link = link->next)
    g_assert_true(isfinite(*(const double *) link->data));
  return TRUE;
}
