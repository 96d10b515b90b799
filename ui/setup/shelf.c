#include "setup/shelf.h"

#define USUAL_CLASS_COUNT 100

/* Gathering takes concepts out of their list. */
static void
free_unless_taken(gpointer concept)
{
  if (concept != NULL)
    graft_concept_free(concept);
}

GPtrArray *
graft_list_concepts(const GraftOptions *options)
{
  GPtrArray *concepts = g_ptr_array_new_with_free_func(free_unless_taken);

  if (options->images != NULL) {
    GraftConcept *first = graft_concept_new(options->images);

    first->reference_images = g_strdup(options->reference_images);
    first->masks = g_strdup(options->masks);
    first->prompt = g_strdup(options->prompt);
    first->repeats = options->repeats;
    g_ptr_array_add(concepts, first);
  }
  for (char **line = options->concepts; *line != NULL; line++) /* which always parses */
    g_ptr_array_add(concepts, graft_concept_parse(*line, NULL, NULL));
  return concepts;
}

static void
shelf_clear(gpointer data)
{
  GraftShelf *shelf = data;

  g_free(shelf->images);
  g_free(shelf->sources);
  g_free(shelf->masks);
  g_free(shelf->problem);
  g_clear_pointer(&shelf->dataset, graft_dataset_free);
}

static void
shelf_unref(gpointer shelf)
{
  g_atomic_rc_box_release_full(shelf, shelf_clear);
}

static GraftShelf *
add_shelf(GPtrArray *shelves, const GraftShelf *like)
{
  GraftShelf shelf = {like->key, g_strdup(like->images), g_strdup(like->sources),
                      g_strdup(like->masks), .ignores_masks = like->ignores_masks};

  g_ptr_array_add(shelves, g_atomic_rc_box_dup(sizeof shelf, &shelf));
  return shelves->pdata[shelves->len - 1];
}

static gboolean
is_alike(const GraftShelf *a, const GraftShelf *b)
{
  return g_str_equal(a->key, b->key) && g_str_equal(a->images, b->images) &&
         g_strcmp0(a->sources, b->sources) == 0 && g_strcmp0(a->masks, b->masks) == 0 &&
         a->ignores_masks == b->ignores_masks;
}

static GraftShelf *
find_shelf(const GPtrArray *shelves, const GraftShelf *like)
{
  for (guint i = 0; i < shelves->len; i++)
    if (is_alike(shelves->pdata[i], like))
      return shelves->pdata[i];
  return NULL;
}

/* These two borrow their texts. */
static GraftShelf
describe_concept(const GraftOptions *options, const GPtrArray *concepts, guint index)
{
  const GraftConcept *concept = concepts->pdata[index];

  return (GraftShelf){index == 0 && options->images != NULL ? "images" : "concept", concept->images,
                      concept->reference_images, concept->masks,
                      .ignores_masks = options->masking == GRAFT_MASKING_OFF ||
                                       options->masking == GRAFT_MASKING_ALPHA};
}

static GraftShelf
describe_class(const GraftOptions *options)
{
  return (GraftShelf){"class-images", options->class_images, .ignores_masks = TRUE};
}

GPtrArray *
graft_shelves_list(const GraftOptions *options)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);
  GPtrArray *shelves = g_ptr_array_new_with_free_func(shelf_unref);
  GraftShelf class = describe_class(options);

  for (guint i = 0; i < concepts->len; i++) {
    GraftShelf shelf = describe_concept(options, concepts, i);

    if (find_shelf(shelves, &shelf) == NULL)
      add_shelf(shelves, &shelf);
  }
  if (class.images != NULL)
    add_shelf(shelves, &class);
  return shelves;
}

gboolean
graft_shelves_equal(const GPtrArray *a, const GPtrArray *b)
{
  for (guint i = 0; i < MIN(a->len, b->len); i++)
    if (!is_alike(a->pdata[i], b->pdata[i]))
      return FALSE;
  return a->len == b->len;
}

static void
count_picture(gpointer done, GraftPhase phase, gint64 count, gint64 total, const char *detail)
{
  if (count > 0)
    g_atomic_int_inc((int *) done);
}

/* Class pictures that are not there are drawn, so their folder has no problems. */
static void
scan(GraftShelf *shelf, const GraftProgress *progress)
{
  GraftFolders folders = {shelf->images, shelf->sources, shelf->masks,
                          .ignores_masks = shelf->ignores_masks};
  g_autoptr(GError) error = NULL;

  if (!g_file_test(shelf->images, G_FILE_TEST_IS_DIR)) {
    if (!graft_shelf_is_for_class(shelf))
      shelf->problem = g_strdup_printf(_("There is no folder “%s”."), shelf->images);
    return;
  }
  shelf->dataset = graft_dataset_scan_folders(folders, progress, &error);
  if (shelf->dataset != NULL && (graft_shelf_is_for_class(shelf) ||
                                 graft_dataset_check(shelf->dataset, shelf->images, &error)))
    return;

  gboolean damaged = shelf->dataset == NULL;
  for (guint i = 0; !damaged && i < shelf->dataset->skipped->len; i++)
    damaged = ((const GraftSkipped *) shelf->dataset->skipped->pdata[i])->damaged;
  shelf->problem = damaged ? g_strdup(error->message)
                           : g_strdup_printf(_("There are no pictures in “%s”."), shelf->images);
}

GPtrArray *
graft_shelves_scan(const GPtrArray *wanted, const GPtrArray *known, int *done,
                   GCancellable *cancellable)
{
  GPtrArray *shelves = g_ptr_array_new_with_free_func(shelf_unref);

  for (guint i = 0; i < wanted->len && !g_cancellable_is_cancelled(cancellable); i++) {
    GraftShelf *shelf = find_shelf(known, wanted->pdata[i]);

    if (shelf != NULL && shelf->dataset != NULL && shelf->problem == NULL) {
      g_ptr_array_add(shelves, g_atomic_rc_box_acquire(shelf));
      g_atomic_int_add(done, (int) shelf->dataset->pictures->len);
    } else {
      scan(add_shelf(shelves, wanted->pdata[i]),
           &(GraftProgress){cancellable, count_picture, done});
    }
  }
  return shelves;
}

static GraftCollection *
new_borrower(void)
{
  GraftCollection *collection = graft_collection_new();

  g_ptr_array_set_free_func(collection->datasets, NULL);
  return collection;
}

static gboolean
gather_prior(const GPtrArray *shelves, const GraftOptions *options, GraftCollection *collection)
{
  GraftShelf like = describe_class(options);
  const GraftShelf *shelf = like.images != NULL ? find_shelf(shelves, &like) : &like;
  guint most = options->class_count != GRAFT_AUTO ? (guint) options->class_count : G_MAXUINT;

  if (shelf == NULL || shelf->problem != NULL)
    return FALSE;
  if (shelf->dataset != NULL) {
    GraftConcept *concept = graft_concept_new(shelf->images);

    concept->prompt = g_strdup(options->class_prompt);
    graft_collection_add(collection, concept, shelf->dataset, most);
  }

  guint given = collection->items->len, usual = given > 0 ? given : USUAL_CLASS_COUNT;
  if (options->class_prompt != NULL)
    graft_collection_add_drawn(collection, (most != G_MAXUINT ? most : usual) - given);
  return collection->items->len > 0;
}

gboolean
graft_shelves_gather(const GPtrArray *shelves, const GraftOptions *options,
                     GraftGathering *gathering)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);

  gathering->main = new_borrower();
  for (guint i = 0; i < concepts->len; i++) {
    GraftShelf like = describe_concept(options, concepts, i);
    const GraftShelf *shelf = find_shelf(shelves, &like);

    if (shelf == NULL || shelf->problem != NULL)
      return FALSE;
    graft_collection_add(gathering->main, g_steal_pointer(&concepts->pdata[i]), shelf->dataset,
                         G_MAXUINT);
  }
  if (options->class_images != NULL || options->class_prompt != NULL)
    gathering->prior = new_borrower();
  return concepts->len > 0 &&
         (gathering->prior == NULL || gather_prior(shelves, options, gathering->prior));
}
