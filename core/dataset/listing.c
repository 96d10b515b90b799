/* The search through a folder and those within it. */
#include "dataset/listing.h"

#include "base/file.h"

#include <glib/gstdio.h>

#define CURATION_LEVELS 3 /* above a dataset's folder */
#define MAX_DEPTH 32
#define MAX_FILES 1000000
#define MAX_NAMED_REPEATS 1000 /* a higher number in a folder's name is a year or a date */

/* What follows a date's first number, or the number that a camera gives its folder. */
#define NO_CAPTION "^\\d+($|[-_.]\\d)|^\\d{4}(?![a-z\\d])|^(FUJI|PANA|CFV\\d|__\\d\\d)$"
/* Cameras count from 100, and a copy of their folder keeps the name in front. */
#define CAMERA_FOLDER                                                                            \
  "(?i)^\\d{3}_(fuji|pana|canon|nikon|olymp|pentx|ricoh|leica|sigma|gopro|apple|msdcf|cfv\\d|__" \
  "\\d\\d)"                                                                                      \
  "([ _-]*(\\(\\d+\\)|\\(?(copy|copie|copia|kopie)\\)?)|[ _-]\\d+)*$"

/* How kohya's scripts, ai-toolkit, OneTrainer and SimpleTuner name their samples. */
#define SAMPLE_NAME "_e?\\d{6}_\\d\\d_\\d|^\\d+_+\\d{9}_\\d+\\.|-sample-\\d+-\\d+-\\d+|^step_\\d+_"
#define SAMPLE_DEPTH 2

typedef struct {
  GraftListing *listing;
  GraftDataset *dataset;
  gboolean is_main;     /* otherwise it holds references or masks, and only images matter */
  gsize prefix;         /* of every path, up to its name within the folder */
  GHashTable *excluded; /* the dataset's other folders, by identify() */
  GHashTable *visited;  /* the same way: links can form loops */
  guint *allowance;     /* of files */
  gboolean is_flat, takes_videos;
  const GraftProgress *progress;
} Search;

/* What a folder hands down to its images. */
typedef struct {
  int depth, repeats;
  const char *caption; /* or NULL */
} FolderInfo;

static char *
identify(const char *folder)
{
  GStatBuf status = {0};

  return folder != NULL && g_stat(folder, &status) == 0
           ? g_strdup_printf("%lu:%lu", (gulong) status.st_dev, (gulong) status.st_ino)
           : g_strdup("");
}

/* kohya's "10_name class". Not so "01_first", "2024_holiday", "12_25_2024" or "100_FUJI". */
int
graft_folder_name_repeats(const char *name)
{
  gsize digits = strspn(name, "0123456789");
  guint64 repeats = g_ascii_strtoull(name, NULL, 10);

  if (digits == 0 || name[0] == '0' || name[digits] != '_' || repeats > MAX_NAMED_REPEATS ||
      g_regex_match_simple(CAMERA_FOLDER, name, G_REGEX_RAW, 0) ||
      g_regex_match_simple(NO_CAPTION, name + digits + 1, G_REGEX_RAW, 0))
    return 0;
  return (int) repeats;
}

static FolderInfo
enter(FolderInfo outer, const char *name)
{
  int repeats = graft_folder_name_repeats(name);

  outer.depth++;
  if (repeats == 0)
    return outer;

  const char *rest = strchr(name, '_') + 1;
  return (FolderInfo){outer.depth, repeats, *rest != '\0' ? rest : NULL};
}

static gboolean
holds_any(const GPtrArray *names, const char *pattern)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);

  for (guint i = 0; i < names->len; i++)
    if (g_regex_match(regex, names->pdata[i], 0, NULL))
      return TRUE;
  return FALSE;
}

/* Is there an image or a video whose name matches, down to @depth folders within @folder? */
static gboolean
holds_image(const char *folder, const char *pattern, int depth)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
  g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);

  for (const char *name; dir != NULL && (name = g_dir_read_name(dir)) != NULL;) {
    g_autofree char *path = g_build_filename(folder, name, NULL);

    if (graft_is_media_name(name) ? g_regex_match(regex, name, 0, NULL)
                                  : depth > 0 && holds_image(path, pattern, depth - 1))
      return TRUE;
  }
  return FALSE;
}

/* Trainers keep their samples and caches among the images, and those are not to be learned from.
 * A plain name such as "samples" proves nothing without what lies beside it and in it. */
static gboolean
is_run_folder(const char *path, const char *name, const GPtrArray *neighbours)
{
  static const struct {
    const char *name, *neighbour, *image;
  } known[] = {
    {"samples", "^preset\\.graft$", NULL},
    {"samples", "^(config\\.yaml|tensorboard|backup)$|\\.safetensors$", SAMPLE_NAME},
    {"sample", "\\.(safetensors|ckpt)$|^config_.*\\.toml$", SAMPLE_NAME},
    {"checkpoints", "^preset\\.graft$", NULL},
    {"class-images", "^preset\\.graft$", NULL},
    {"validation_images", "^(checkpoint-\\d+|benchmarks)$|\\.safetensors$", SAMPLE_NAME},
    {"benchmarks", "^validation_images$", NULL},
    {"_controls", "", NULL},
    {"_latent_cache", "", NULL},
    {"_t_e_cache", "", NULL},
    {"_clip_vision_cache", "", NULL},
    {"workspace-cache", "", NULL},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(known); i++)
    if (g_str_equal(name, known[i].name) && holds_any(neighbours, known[i].neighbour) &&
        (known[i].image == NULL || holds_image(path, known[i].image, SAMPLE_DEPTH)))
      return TRUE;
  return FALSE;
}

/* With what Synology, macOS's archives and Windows keep out of sight. */
static gboolean
is_hidden(const char *name)
{
  static const char *const names[] = {"@eaDir", "#recycle", "__MACOSX", "$RECYCLE.BIN", NULL};
  return name[0] == '.' || g_strv_contains(names, name);
}

static void
add_image(Search *search, const char *path, FolderInfo info)
{
  GraftListedFile *entry = g_new0(GraftListedFile, 1);

  entry->image = graft_image_file_new(path);
  entry->image->repeats = info.repeats;
  if (info.caption != NULL)
    entry->image->folder_caption = g_strstrip(g_utf8_make_valid(info.caption, -1));
  entry->name = entry->image->path + search->prefix;
  entry->stem = g_strndup(entry->name, strrchr(entry->name, '.') - entry->name);

  gboolean label = g_str_has_suffix(entry->stem, GRAFT_MASK_LABEL) ||
                   g_str_has_suffix(entry->stem, GRAFT_REFERENCE_LABEL);
  g_ptr_array_add(label ? search->listing->labels : search->listing->images, entry);
}

static void
skip(const Search *search, const char *path, const char *reason)
{
  if (search->is_main)
    graft_dataset_skip(search->dataset, path, reason, FALSE);
}

static void
skip_run_folder(const Search *search, const char *path)
{
  if (search->is_main)
    graft_dataset_skip(search->dataset, path, _("It belongs to a run"), FALSE)->is_run_output =
      holds_image(path, "", SAMPLE_DEPTH);
}

static void
add_file(Search *search, const char *path, const char *name, FolderInfo info)
{
  if (graft_is_media_name(name) && (search->takes_videos || !graft_is_video_name(name)))
    add_image(search, path, info);
  else if (search->is_main && graft_is_video_name(name))
    graft_dataset_skip(search->dataset, path,
                       _("It is a video, which only a video model learns from"), FALSE)
      ->is_video = TRUE;
  else if (graft_is_table_name(name))
    g_ptr_array_add(search->listing->tables, g_strdup(path));
  else if (graft_is_sidecar_name(name))
    g_ptr_array_add(search->listing->texts, g_strdup(path));
  else if (search->is_main && graft_describe_container(name) != NULL)
    graft_dataset_skip(search->dataset, path, graft_describe_container(name), FALSE)->is_container =
      TRUE;
  else
    skip(search, path, _("It is not an image"));
}

static gboolean
is_excluded(const Search *search, const char *folder)
{
  g_autofree char *identity = identify(folder);
  return g_hash_table_contains(search->excluded, identity);
}

static void
note_curation(const Search *search, const char *folder)
{
  g_autofree char *file = search->is_main ? graft_curation_find(folder) : NULL;

  if (file != NULL)
    g_ptr_array_add(search->listing->curated, g_strdup(folder));
}

static gboolean
search_folder(Search *search, const char *folder, FolderInfo info, GError **error)
{
  g_autofree char *identity = identify(folder);

  if (g_hash_table_contains(search->excluded, identity))
    return TRUE;
  if (search->is_flat && info.depth > 0) {
    skip(search, folder, _("Subfolders are turned off"));
    return TRUE;
  }
  if (!g_hash_table_add(search->visited, g_steal_pointer(&identity))) {
    skip(search, folder, _("It leads back to a folder that is searched, or to one above"));
    return TRUE;
  }

  g_autoptr(GError) cause = NULL;
  g_autoptr(GPtrArray) names = graft_folder_list(folder, &cause);
  if (names == NULL || info.depth > MAX_DEPTH) {
    graft_dataset_skip(search->dataset, folder,
                       cause != NULL ? cause->message : _("It is nested too deeply"), TRUE);
    return TRUE;
  }

  note_curation(search, folder);
  for (guint i = 0; i < names->len; i++) {
    const char *name = names->pdata[i];
    g_autofree char *path = g_build_filename(folder, name, NULL);

    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(search->progress), error))
      return FALSE;
    if (*search->allowance == 0)
      return graft_refuse(
        error,
        _("There are more than %d files in or near “%s”. Choose the folder that holds the images."),
        MAX_FILES, folder);
    --*search->allowance;

    if (is_hidden(name))
      skip(search, path, _("It is hidden"));
    else if (g_str_equal(name, GRAFT_CURATION_FILE))
      continue;
    else if (!g_file_test(path, G_FILE_TEST_IS_DIR))
      add_file(search, path, name, info);
    else if (is_run_folder(path, name, names))
      skip_run_folder(search, path);
    else if (search->is_main && g_str_equal(name, "reg") && holds_any(names, "^(img|images?)$") &&
             !is_excluded(search, path))
      graft_dataset_skip(search->dataset, path,
                         _("It holds kohya’s regularisation images. Set --class-images to it, or "
                           "rename it to train on them."),
                         TRUE);
    else if (!search_folder(search, path, enter(info, name), error))
      return FALSE;
  }
  return TRUE;
}

/* A link to a folder above the chosen one would bring in all of its neighbours. */
static void
exclude_outside(Search *search, GraftFolders folders, const char *folder)
{
  const char *others[] = {folders.images, folders.references, folders.masks};
  g_autofree char *own = identify(folder);
  char *real = realpath(folder, NULL);

  for (char *slash; real != NULL && real[1] != '\0' && (slash = strrchr(real, '/')) != NULL;) {
    slash[slash == real] = '\0';
    g_hash_table_add(search->visited, identify(real));
  }
  free(real);
  for (gsize i = 0; i < G_N_ELEMENTS(others); i++)
    if (others[i] != NULL)
      g_hash_table_add(search->excluded, identify(others[i]));
  for (char **more = folders.more_references; more != NULL && *more != NULL; more++)
    g_hash_table_add(search->excluded, identify(*more));
  for (guint i = 0; folders.others != NULL && i < folders.others->len; i++)
    g_hash_table_add(search->excluded, identify(folders.others->pdata[i]));
  g_hash_table_remove(search->excluded, own);
}

/* People sort images into subfolders, such as kohya's "img/10_name", and make concepts of those. */
static void
add_curation_above(const Search *search, const char *folder)
{
  g_autoptr(GFile) parent = g_file_new_for_path(folder);

  for (int level = 0; level < CURATION_LEVELS; level++) {
    g_autoptr(GFile) child = parent;

    if ((parent = g_file_get_parent(child)) == NULL)
      break;
    note_curation(search, g_file_peek_path(parent));
  }
}

GraftListing *
graft_listing_new(GraftFolders folders, const char *other, GraftDataset *dataset,
                  const GraftProgress *progress, GError **error)
{
  gboolean is_main = other == NULL;
  const char *folder = is_main ? folders.images : other;

  if (is_main && !graft_check_image_folder(folder, "images", error))
    return NULL;

  g_autoptr(GraftListing) listing = g_new(GraftListing, 1);
  g_autoptr(GHashTable) excluded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autofree char *child = g_build_filename(folder, "x", NULL);
  g_autofree char *absolute = graft_path_absolute(folder, NULL);
  guint allowance = MAX_FILES;
  Search search = {listing,
                   dataset,
                   is_main,
                   strlen(child) - 1,
                   excluded,
                   visited,
                   .allowance = folders.allowance != NULL ? folders.allowance : &allowance,
                   .is_flat = is_main && folders.is_flat,
                   .takes_videos = is_main && folders.spec.step > 0,
                   .progress = progress};

  *listing = (GraftListing){g_ptr_array_new_with_free_func((GDestroyNotify) graft_listed_file_free),
                            g_ptr_array_new_with_free_func((GDestroyNotify) graft_listed_file_free),
                            g_ptr_array_new_with_free_func(g_free),
                            g_ptr_array_new_with_free_func(g_free),
                            g_ptr_array_new_with_free_func(g_free),
                            g_ptr_array_new_with_free_func(g_free)};
  exclude_outside(&search, folders, folder);
  if (!search_folder(&search, folder, enter((FolderInfo){-1, 1, NULL}, strrchr(absolute, '/') + 1),
                     error))
    return NULL;
  if (is_main) {
    if (!graft_listing_apply_tables(listing, folders, dataset, error))
      return NULL;
    add_curation_above(&search, absolute);
    dataset->is_curated = listing->curated->len > 0;
    graft_listing_drop_named_auxiliary(listing, folders, dataset);
    graft_listing_drop_auxiliary_folders(listing, folder, dataset);
  }
  return g_steal_pointer(&listing);
}

void
graft_listing_free(GraftListing *listing)
{
  g_ptr_array_unref(listing->images);
  g_ptr_array_unref(listing->labels);
  g_ptr_array_unref(listing->texts);
  g_ptr_array_unref(listing->tables);
  g_ptr_array_unref(listing->undecoded_above);
  g_ptr_array_unref(listing->curated);
  g_free(listing);
}

void
graft_listed_file_free(GraftListedFile *entry)
{
  g_clear_pointer(&entry->image, graft_image_file_free);
  g_clear_pointer(&entry->row, graft_metadata_row_unref);
  g_free(entry->fault);
  g_free(entry->stem);
  g_free(entry);
}

GHashTable *
graft_listing_index(const GPtrArray *entries)
{
  GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = entries->len; i-- > 0;)
    g_hash_table_insert(index, ((GraftListedFile *) entries->pdata[i])->stem, entries->pdata[i]);
  for (guint i = 0; i < entries->len; i++)
    g_hash_table_insert(index, (char *) ((GraftListedFile *) entries->pdata[i])->name,
                        entries->pdata[i]);
  return index;
}

GraftListedFile *
graft_listed_file_label(const GraftListedFile *entry, GHashTable *labels, const char *kind)
{
  g_autofree char *stem = g_strconcat(entry->stem, kind, NULL);
  return g_hash_table_lookup(labels, stem);
}

char *
graft_name_fold(const char *name)
{
  if (g_str_is_ascii(name) || !g_utf8_validate(name, -1, NULL))
    return g_ascii_strdown(name, -1);

  g_autofree char *folded = g_utf8_casefold(name, -1);
  return g_utf8_normalize(folded, -1, G_NORMALIZE_NFC);
}
