/* How the page shows and words what is wrong with images. */
#include "dataset/parts.h"
#include "drawing.h"

const GraftBadge graft_badges[] = {
  {GRAFT_WARNING_UNREADABLE | GRAFT_WARNING_NO_REFERENCE,
   "dialog-error-symbolic",
   {0.96F, 0.38F, 0.32F, 1}},
  {GRAFT_WARNING_DUPLICATE, "edit-copy-symbolic", {0.6F, 0.76F, 0.95F, 1}},
  {GRAFT_WARNING_NEAR_DUPLICATE, "graft-similar-symbolic", {0.6F, 0.76F, 0.95F, 1}},
  {GRAFT_WARNING_BLURRED, "graft-blurred-symbolic", {1, 0.64F, 0.28F, 1}},
  {GRAFT_WARNING_OUTLIER, "graft-outlier-symbolic", {0.86F, 0.54F, 0.87F, 1}},
  {GRAFT_WARNING_HIGH_LOSS, "graft-loss-symbolic", GRAFT_WARNING_YELLOW},
  {GRAFT_WARNING_TINY, "zoom-in-symbolic", GRAFT_WARNING_YELLOW},
  {GRAFT_WARNING_TOO_LONG, "edit-cut-symbolic", GRAFT_WARNING_YELLOW},
  {0},
};

char *
graft_describe_warnings(const GraftDatasetItem *item)
{
  GString *text = g_string_new(NULL);

  if (item->fault != NULL)
    g_string_append_printf(text, _("It will be skipped: %s\n"), item->fault);
  if (item->warnings & GRAFT_WARNING_SURPLUS) {
    g_autofree char *name = g_filename_display_basename(item->original->path);

    g_string_append_printf(text,
                           item->warnings & GRAFT_WARNING_DUPLICATE
                             ? _("It is a copy of %s.\n")
                             : _("It is a near-duplicate of %s, which is the one to keep.\n"),
                           name);
  }
  if (item->n_surplus > 0)
    g_string_append_printf(text, _("It is the best of %u duplicates.\n"), item->n_surplus + 1);
  if (item->warnings & GRAFT_WARNING_BLURRED)
    g_string_append_printf(text, "%s\n", item->quality.blurred);
  if (item->warnings & GRAFT_WARNING_OUTLIER)
    g_string_append_printf(text, "%s\n", item->quality.outlier);
  if (item->warnings & GRAFT_WARNING_HIGH_LOSS)
    g_string_append(text, _("Its loss stood out in the last run. Check it for noise, heavy detail "
                            "or a wrong caption.\n"));
  if (item->warnings & GRAFT_WARNING_TINY)
    g_string_append(text, _("It is tiny, and will look blurred when scaled up.\n"));
  if (item->warnings & GRAFT_WARNING_TOO_LONG)
    g_string_append(text, _("The end of the caption will be cut off.\n"));
  return g_strchomp(g_string_free(text, FALSE));
}

static void
add_count(GString *text, const char *format, guint count)
{
  if (count > 0)
    g_string_append_printf(g_string_append(text, text->len > 0 ? DOT : ""), format, count);
}

char *
graft_summarise_dataset(const GraftBrowser *browser)
{
  const GraftDatasetStore *dataset = browser->dataset;
  guint count = graft_dataset_store_count(dataset), stills = count - dataset->videos;
  guint outliers = dataset->warned[g_bit_nth_lsf(GRAFT_WARNING_OUTLIER, -1)],
        similar = dataset->warned[g_bit_nth_lsf(GRAFT_WARNING_NEAR_DUPLICATE, -1)];
  const char *const warnings[GRAFT_N_WARNINGS] = {
    _("%u unreadable"),
    _("%u tiny"),
    _("%u duplicated"),
    _("%u without a caption"),
    _("%u with a caption that is too long"),
    _("%u without a reference image"),
    ngettext("%u near-duplicate", "%u near-duplicates", similar),
    _("%u blurred"),
    ngettext("%u outlier", "%u outliers", outliers),
    _("%u with a high loss")};
  GString *text = g_string_new(NULL);

  if (dataset->scanning != NULL) {
    g_string_printf(text, _("Checking image %d of %u…"), dataset->checked, count);
    return g_string_free(text, FALSE);
  }
  if (graft_browser_count_shown(browser) < count)
    g_string_printf(text, _("%u shown"), graft_browser_count_shown(browser));
  add_count(text, ngettext("%u clip", "%u clips", dataset->videos), dataset->videos);
  add_count(text, ngettext("%u image", "%u images", stills), stills);
  add_count(text, _("%u excluded"), dataset->excluded);
  add_count(text, _("%u held out"), g_hash_table_size(browser->draft->check->usage.held_out));
  add_count(text,
            ngettext("%u video that this model cannot use", "%u videos that this model cannot use",
                     dataset->skipped_videos),
            dataset->skipped_videos);
  for (int bit = 0; bit < GRAFT_N_WARNINGS; bit++)
    add_count(text, warnings[bit], dataset->warned[bit]);
  return g_string_free(text, FALSE);
}

const char *
graft_why_masks_are_ignored(const GraftBrowser *browser)
{
  GraftMasking masking = browser->draft->options->masking;

  return masking == GRAFT_MASKING_OFF || masking == GRAFT_MASKING_ALPHA
           ? _("Mask files are not used. Set “Masked loss” in All Options to Automatic.")
           : NULL;
}
