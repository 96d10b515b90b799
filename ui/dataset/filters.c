/* Which images a browser shows, and in which order. */
#include "dataset/browser.h"

#include "job/dataset-work.h"

#define PREDICATE(name, test)                                                     \
  static gboolean name(const GraftBrowser *browser, const GraftDatasetItem *item) \
  {                                                                               \
    return test;                                                                  \
  }

PREDICATE(is_any, TRUE)
PREDICATE(is_included, graft_dataset_item_is_included(item))
PREDICATE(is_excluded, item->curation.is_excluded)
PREDICATE(is_in_group, item->original != NULL || item->n_surplus > 0)
PREDICATE(lacks_mask, graft_dataset_item_is_included(item) && item->mask == NULL)
PREDICATE(is_held_out, g_hash_table_contains(browser->draft->check->usage.held_out, item->path))
PREDICATE(is_worked_on,
          browser->dataset->work != NULL && item->worked_on == browser->dataset->work->edit)
PREDICATE(is_cropped, item->curation.crop.width > 0 || item->curation.trim.count > 0)
PREDICATE(is_landscape, item->bucket.width > item->bucket.height)
PREDICATE(is_portrait, item->bucket.width < item->bucket.height)

const GraftFilter graft_filters[] = {
  {"", N_("All Images"), .holds = is_any},
  {"included", N_("Included"), .holds = is_included},
  {"excluded", N_("Excluded"), .holds = is_excluded},
  {"warned", N_("With Any Warning"), .warnings = GRAFT_WARNING_FAULTS},
  {"duplicates", N_("Groups of Duplicates"), .holds = is_in_group},
  {"blurred", N_("Blurred"), .warnings = GRAFT_WARNING_BLURRED},
  {"outliers", N_("Outliers"), .warnings = GRAFT_WARNING_OUTLIER},
  {"high-loss", N_("With a High Loss"), .warnings = GRAFT_WARNING_HIGH_LOSS},
  {"unusable", N_("Unusable"), .warnings = GRAFT_WARNING_UNREADABLE | GRAFT_WARNING_NO_REFERENCE},
  {"too-long", N_("With Too Long a Caption"), .warnings = GRAFT_WARNING_TOO_LONG},
  {"uncaptioned", N_("Without a Caption"), .warnings = GRAFT_WARNING_NO_CAPTION},
  {"unmasked", N_("Without a Mask"), .holds = lacks_mask},
  {"held-out", N_("Held Out"), .holds = is_held_out},
  {"worked-on", N_("From the Last Task"), .holds = is_worked_on},
  {0},
};

const GraftFilter graft_size_filters[] = {
  {"", N_("Any Size"), .holds = is_any},
  {"tiny", N_("Tiny"), .warnings = GRAFT_WARNING_TINY},
  {"landscape", N_("Landscape"), .holds = is_landscape},
  {"portrait", N_("Portrait"), .holds = is_portrait},
  {"cropped", N_("Cropped or Trimmed"), .holds = is_cropped},
  {0},
};

#define KEY(name, value)                           \
  static double name(const GraftDatasetItem *item) \
  {                                                \
    return value;                                  \
  }

/* The lowest bits are the gravest. */
KEY(by_warning, g_bit_nth_lsf((item->warnings & GRAFT_WARNING_FAULTS) | 1 << GRAFT_N_WARNINGS, -1))
KEY(by_pixels, (double) graft_size_pixels(graft_rect_size(graft_dataset_item_region(item))))
KEY(by_shape, (double) item->bucket.width / MAX(item->bucket.height, 1))
KEY(by_sharpness, item->quality.sharpness > 0 ? item->quality.sharpness : G_MAXFLOAT)
KEY(by_loss, -item->loss)

const GraftOrder graft_orders[] = {
  {"", N_("By Concept and Name"), NULL},
  {"warning", N_("Warnings First"), by_warning},
  {"size", N_("Smallest First"), by_pixels},
  {"shape", N_("By Aspect Ratio"), by_shape},
  {"sharpness", N_("Least Sharp First"), by_sharpness},
  {"loss", N_("Highest Loss First"), by_loss},
  {0},
};

gboolean
graft_filter_holds(const GraftFilter *filter, const GraftBrowser *browser,
                   const GraftDatasetItem *item)
{
  return filter->holds != NULL ? filter->holds(browser, item)
                               : (item->warnings & filter->warnings) != 0;
}

static gboolean
has_size(const GraftBrowser *browser, const GraftDatasetItem *item)
{
  for (const GraftFilter *filter = graft_size_filters; filter->name != NULL; filter++)
    if (g_str_equal(filter->name, browser->size))
      return graft_filter_holds(filter, browser, item);

  g_autofree char *bucket =
    g_strdup_printf(GRAFT_BUCKET_NAME, item->bucket.width, item->bucket.height);
  return g_str_equal(bucket, browser->size);
}

static gboolean
is_found(const GraftDatasetItem *item, const char *folded_search)
{
  g_autofree char *name = g_filename_display_basename(item->path);
  g_autofree char *text = g_strconcat(
                    name, "\n", item->caption.text != NULL ? item->caption.text : "", "\n",
                    item->whole != NULL ? item->whole : "", "\n", item->folder_caption, NULL),
                  *folded = g_utf8_casefold(text, -1);

  return strstr(folded, folded_search) != NULL;
}

gboolean
graft_browser_shows(const GraftBrowser *browser, const GraftDatasetItem *item)
{
  return graft_filter_holds(browser->chosen_filter, browser, item) && has_size(browser, item) &&
         (*browser->concept == '\0' || g_str_equal(browser->concept, item->folder)) &&
         (*browser->search == '\0' || is_found(item, browser->folded_search));
}

/* Each group stands together, with its best in front. */
static int
compare_groups(const GraftDatasetItem *a, const GraftDatasetItem *b)
{
  int order = strcmp((a->original != NULL ? a->original : a)->path,
                     (b->original != NULL ? b->original : b)->path);

  return order != 0 ? order : (a->original != NULL) - (b->original != NULL);
}

int
graft_browser_compare(const GraftBrowser *browser, const GraftDatasetItem *a,
                      const GraftDatasetItem *b)
{
  const GraftOrder *order = graft_orders;

  while (!g_str_equal(order->name, browser->order))
    order++;
  if (order->key != NULL)
    return (order->key(a) > order->key(b)) - (order->key(a) < order->key(b));
  return browser->chosen_filter->holds == is_in_group ? compare_groups(a, b) : 0;
}
