/* The search through a folder and those within it. */
#include "dataset/survey.h"

#include "base/file.h"
#include "dataset/caption.h"

#include <glib/gstdio.h>

#define MAX_DEPTH 32
#define MAX_FILES 1000000
#define MAX_NAMED_REPEATS 1000 /* a higher number in a folder's name is a year or a date */

#define PICTURE_EXTENSIONS "jpg jpeg jpe jfif png webp avif heic heif hif tif tiff bmp gif jxl"

typedef struct {
  GraftSurvey *survey;
  GraftDataset *dataset;
  gboolean trained;    /* otherwise they are sources or masks, and nothing but pictures matters */
  gsize prefix;        /* of every path, up to its name within the folder */
  GPtrArray *captions; /* paths */
  GPtrArray *metadata; /* paths */
  GHashTable *apart;   /* the dataset's other folders, by identify() */
  GHashTable *visited; /* the same way: links can form loops */
  guint *allowance;    /* of files */
  gboolean is_flat, takes_videos;
  const GraftProgress *progress;
} Search;

/* What a folder hands down to its pictures. */
typedef struct {
  int depth, repeats;
  const char *caption; /* or NULL */
} Place;

static char *
identify(const char *folder)
{
  GStatBuf status = {0};

  return folder != NULL && g_stat(folder, &status) == 0
           ? g_strdup_printf("%lu:%lu", (gulong) status.st_dev, (gulong) status.st_ino)
           : g_strdup("");
}

/* kohya's "10_name class". Not so "01_first", "2024_holiday" or "12_25_2024". */
int
graft_folder_name_repeats(const char *name)
{
  gsize digits = strspn(name, "0123456789");
  guint64 repeats = g_ascii_strtoull(name, NULL, 10);

  if (digits == 0 || name[0] == '0' || name[digits] != '_' || repeats > MAX_NAMED_REPEATS ||
      g_regex_match_simple("^\\d+($|[-_.]\\d)|^\\d{4}(?![a-z\\d])", name + digits + 1, G_REGEX_RAW,
                           0))
    return 0;
  return (int) repeats;
}

static Place
enter(Place outer, const char *name)
{
  int repeats = graft_folder_name_repeats(name);

  outer.depth++;
  if (repeats == 0)
    return outer;

  const char *rest = strchr(name, '_') + 1;
  return (Place){outer.depth, repeats, *rest != '\0' ? rest : NULL};
}

static gboolean
has_extension(const char *name, const char *extensions)
{
  const char *dot = strrchr(name, '.');
  g_autofree char *lower = dot != NULL ? g_ascii_strdown(dot + 1, -1) : NULL;
  g_auto(GStrv) list = g_strsplit(extensions, " ", -1);

  return lower != NULL && g_strv_contains((const char *const *) list, lower);
}

/* A run folder may lie among the pictures. What Graft drew there is not to be learned from. */
static gboolean
is_run_output(const char *folder, const char *name)
{
  return (g_str_equal(name, "samples") || g_str_equal(name, "checkpoints") ||
          g_str_equal(name, "class-images")) &&
         graft_path_exists(folder, "preset.graft");
}

static void
add_picture(Search *search, const char *path, Place place)
{
  GraftFind *find = g_new0(GraftFind, 1);

  find->picture = graft_picture_new(path);
  find->picture->repeats = place.repeats;
  if (place.caption != NULL)
    find->picture->folder_caption = g_strstrip(g_utf8_make_valid(place.caption, -1));
  find->name = find->picture->path + search->prefix;
  find->stem = g_strndup(find->name, strrchr(find->name, '.') - find->name);

  gboolean label = g_str_has_suffix(find->stem, GRAFT_MASK_LABEL) ||
                   g_str_has_suffix(find->stem, GRAFT_SOURCE_LABEL);
  g_ptr_array_add(label ? search->survey->labels : search->survey->pictures, find);
}

static void
pass_over(const Search *search, const char *path, const char *reason)
{
  if (search->trained)
    graft_dataset_skip(search->dataset, path, reason, FALSE);
}

static void
add_file(Search *search, const char *path, const char *name, Place place)
{
  if (has_extension(name, PICTURE_EXTENSIONS) ||
      (search->takes_videos && graft_is_video_name(name)))
    add_picture(search, path, place);
  else if (search->trained && graft_is_video_name(name))
    graft_dataset_skip(search->dataset, path,
                       _("It is a video, which only a video model such as Wan learns from"), FALSE)
      ->is_video = TRUE;
  else if (has_extension(name, "txt caption"))
    g_ptr_array_add(search->captions, g_strdup(path));
  else if (graft_is_metadata_name(name))
    g_ptr_array_add(search->metadata, g_strdup(path));
  else if (search->trained && has_extension(name, "jsonl csv tsv parquet xlsx"))
    graft_dataset_skip(
      search->dataset, path, _("A table of captions must be metadata.jsonl or metadata.csv"),
      g_regex_match_simple("metadata|caption|\\.jsonl$", name, G_REGEX_CASELESS | G_REGEX_RAW, 0));
  else
    pass_over(search, path, _("It is not a picture"));
}

static gboolean
search_folder(Search *search, const char *folder, Place place, GError **error)
{
  g_autofree char *identity = identify(folder);

  if (g_hash_table_contains(search->apart, identity))
    return TRUE;
  if (search->is_flat && place.depth > 0) {
    pass_over(search, folder, _("Subfolders are turned off"));
    return TRUE;
  }
  if (!g_hash_table_add(search->visited, g_steal_pointer(&identity))) {
    pass_over(search, folder, _("It leads back to a folder that is searched, or to one above"));
    return TRUE;
  }

  g_autoptr(GError) cause = NULL;
  g_autoptr(GPtrArray) names = graft_folder_list(folder, &cause);
  if (names == NULL || place.depth > MAX_DEPTH) {
    graft_dataset_skip(search->dataset, folder,
                       cause != NULL ? cause->message : _("It is nested too deeply"), TRUE);
    return TRUE;
  }

  for (guint i = 0; i < names->len; i++) {
    const char *name = names->pdata[i];
    g_autofree char *path = g_build_filename(folder, name, NULL);

    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(search->progress), error))
      return FALSE;
    if (*search->allowance == 0)
      return graft_refuse(
        error,
        _("There are more than %d files around “%s”. Choose the folder that holds the pictures."),
        MAX_FILES, folder);
    --*search->allowance;

    if (name[0] == '.' || g_str_equal(name, "@eaDir")) /* a Synology's thumbnails */
      pass_over(search, path, _("It is hidden"));
    else if (!g_file_test(path, G_FILE_TEST_IS_DIR))
      add_file(search, path, name, place);
    else if (is_run_output(folder, name))
      pass_over(search, path, _("It belongs to a run"));
    else if (!search_folder(search, path, enter(place, name), error))
      return FALSE;
  }
  return TRUE;
}

/* A link to a folder above the chosen one would bring in all of its neighbours. */
static void
fence_in(Search *search, GraftFolders folders, const char *folder)
{
  const char *others[] = {folders.images, folders.sources, folders.masks};
  g_autofree char *own = identify(folder);
  char *real = realpath(folder, NULL);

  for (char *slash; real != NULL && real[1] != '\0' && (slash = strrchr(real, '/')) != NULL;) {
    slash[slash == real] = '\0';
    g_hash_table_add(search->visited, identify(real));
  }
  free(real);
  for (gsize i = 0; i < G_N_ELEMENTS(others); i++)
    if (others[i] != NULL)
      g_hash_table_add(search->apart, identify(others[i]));
  for (guint i = 0; folders.others != NULL && i < folders.others->len; i++)
    g_hash_table_add(search->apart, identify(folders.others->pdata[i]));
  g_hash_table_remove(search->apart, own);
}

static void
report_stray_captions(const Search *search)
{
  const GPtrArray *pictures = search->survey->pictures;
  g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) index = graft_finds_index(pictures);

  for (guint i = 0; search->captions->len > 0 && i < pictures->len; i++)
    g_hash_table_add(used, graft_caption_path(((GraftFind *) pictures->pdata[i])->picture->path));
  for (guint i = 0; i < search->captions->len; i++) {
    const char *path = search->captions->pdata[i], *name = path + search->prefix;
    g_autofree char *stem = g_strndup(name, strrchr(name, '.') - name);

    if (!g_hash_table_contains(used, path))
      pass_over(search, path,
                g_hash_table_contains(index, stem) ? _("Its picture has another caption file")
                                                   : _("No picture has its name"));
  }
}

static GraftSurvey *
survey_folder(GraftFolders folders, const char *folder, gboolean trained, GraftDataset *dataset,
              const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftSurvey) survey = g_new(GraftSurvey, 1);
  g_autoptr(GPtrArray) captions = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) metadata = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GHashTable) apart = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autofree char *child = g_build_filename(folder, "x", NULL);
  g_autofree char *absolute = g_canonicalize_filename(folder, NULL);
  guint allowance = MAX_FILES;
  Search search = {survey,
                   dataset,
                   trained,
                   strlen(child) - 1,
                   captions,
                   metadata,
                   apart,
                   visited,
                   .allowance = folders.allowance != NULL ? folders.allowance : &allowance,
                   .is_flat = trained && folders.is_flat,
                   .takes_videos = trained && folders.form.step > 0,
                   .progress = progress};

  *survey = (GraftSurvey){g_ptr_array_new_with_free_func((GDestroyNotify) graft_find_free),
                          g_ptr_array_new_with_free_func((GDestroyNotify) graft_find_free)};
  fence_in(&search, folders, folder);
  if (!search_folder(&search, folder, enter((Place){-1, 1, NULL}, strrchr(absolute, '/') + 1),
                     error))
    return NULL;
  if (trained) {
    report_stray_captions(&search);
    graft_survey_apply_metadata(survey, metadata, folders, dataset);
    graft_survey_drop_companion_folders(survey, folder, dataset);
  }
  return g_steal_pointer(&survey);
}

GraftSurvey *
graft_survey_images(GraftFolders folders, GraftDataset *dataset, const GraftProgress *progress,
                    GError **error)
{
  if (!g_file_test(folders.images, G_FILE_TEST_IS_DIR))
    return graft_refuse_null(
      error, _("There is no folder “%s”. Set --images to the folder that holds the pictures."),
      folders.images);
  return survey_folder(folders, folders.images, TRUE, dataset, progress, error);
}

GraftSurvey *
graft_survey_companions(GraftFolders folders, const char *folder, GraftDataset *dataset,
                        const GraftProgress *progress, GError **error)
{
  return survey_folder(folders, folder, FALSE, dataset, progress, error);
}

void
graft_survey_free(GraftSurvey *survey)
{
  g_ptr_array_unref(survey->pictures);
  g_ptr_array_unref(survey->labels);
  g_free(survey);
}

void
graft_find_free(GraftFind *find)
{
  g_clear_pointer(&find->picture, graft_picture_free);
  g_clear_pointer(&find->row, graft_row_unref);
  g_free(find->stem);
  g_free(find);
}

GHashTable *
graft_finds_index(const GPtrArray *finds)
{
  GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = finds->len; i-- > 0;)
    g_hash_table_insert(index, ((GraftFind *) finds->pdata[i])->stem, finds->pdata[i]);
  for (guint i = 0; i < finds->len; i++)
    g_hash_table_insert(index, (char *) ((GraftFind *) finds->pdata[i])->name, finds->pdata[i]);
  return index;
}

GraftFind *
graft_find_label(const GraftFind *find, GHashTable *labels, const char *kind)
{
  g_autofree char *stem = g_strconcat(find->stem, kind, NULL);
  return g_hash_table_lookup(labels, stem);
}
