#include "options/relocation.h"

#include "base/saved-path.h"
#include "dataset/concept.h"

/* It may replace the path, which is absolute. */
typedef void Visit(char **path, gpointer data);

typedef struct {
  const char *from, *to;
} Move;

static void
visit_path(char **path, Visit *visit, gpointer data)
{
  if (*path != NULL && g_path_is_absolute(*path)) /* unlike a hub id */
    visit(path, data);
}

static void
visit_concept(char **line, Visit *visit, gpointer data)
{
  g_autoptr(GraftConcept) concept = graft_concept_parse(*line, NULL, NULL);

  visit_path(&concept->images, visit, data);
  visit_path(&concept->masks, visit, data);
  visit_path(&concept->captions, visit, data);
  visit_path(&concept->reference_images, visit, data);
  for (char **folder = concept->more_references; folder != NULL && *folder != NULL; folder++)
    visit_path(folder, visit, data);
  g_free(*line);
  *line = graft_concept_format(concept, NULL);
}

static void
visit_options(GraftOptions *options, Visit *visit, gpointer data)
{
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    if (option->type >= GRAFT_OPTION_FOLDER)
      visit_path(&G_STRUCT_MEMBER(char *, options, option->offset), visit, data);
    if (!(option->flags & (GRAFT_PATHS | GRAFT_CONCEPTS)))
      continue;
    for (char **line = G_STRUCT_MEMBER(GStrv, options, option->offset); *line != NULL; line++)
      (option->flags & GRAFT_CONCEPTS ? visit_concept : visit_path)(line, visit, data);
  }
}

static void
follow(char **path, gpointer data)
{
  const Move *move = data;

  graft_path_follow(path, move->from, move->to);
}

void
graft_options_relocate(GraftOptions *options, const char *from, const char *to)
{
  g_autofree char *source = g_strdup(from), *target = g_strdup(to); /* either may be an option */

  visit_options(options, follow, &(Move){source, target});
}

static void
note_missing(char **path, gpointer data)
{
  char **missing = data;

  if (*missing == NULL && !g_file_test(*path, G_FILE_TEST_EXISTS))
    *missing = g_strdup(*path);
}

char *
graft_options_find_missing(const GraftOptions *options)
{
  g_autoptr(GraftOptions) inputs = graft_options_copy(options);
  char *missing = NULL;

  g_clear_pointer(&inputs->output, g_free);
  for (char **line = inputs->concepts, **kept = line; *line != NULL; line++) {
    g_autofree char *text = g_steal_pointer(line);
    g_autoptr(GraftConcept) concept = graft_concept_parse(text, NULL, NULL);

    if (!concept->is_off)
      *kept++ = g_steal_pointer(&text);
  }
  visit_options(inputs, note_missing, &missing);
  return missing;
}
