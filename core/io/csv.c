#include "io/csv.h"

/* The mark that closes the one at @open; or NULL. Within, a mark is written twice. */
static const char *
find_closing(const char *open)
{
  const char *close = strchr(open + 1, '"');

  while (close != NULL && close[1] == '"')
    close = strchr(close + 2, '"');
  return close;
}

static char *
next_field(GraftCsv *csv)
{
  const char ends[] = {csv->separator, '\n', '\0'};
  const char *start = csv->at, *open = start + strspn(start, " ");

  if (*open == '"') {
    const char *close = find_closing(open);
    if (close == NULL)
      return NULL;

    /* If more follows the closing mark, then the marks are part of what someone typed. */
    const char *end = close + 1 + strspn(close + 1, " ");
    if (strchr(ends, *end) != NULL) {
      GString *field = g_string_sized_new(close - open);

      for (const char *at = open + 1; at < close; at += *at == '"' ? 2 : 1) {
        g_string_append_c(field, *at);
        csv->line += *at == '\n';
      }
      csv->at = end;
      return g_string_free(field, FALSE);
    }
  }
  csv->at += strcspn(start, ends);
  return g_strndup(start, csv->at - start);
}

GStrv
graft_csv_next(GraftCsv *csv)
{
  g_autoptr(GPtrArray) fields = g_ptr_array_new_with_free_func(g_free);

  for (char end = csv->separator; end == csv->separator;) {
    char *field = next_field(csv);

    if (field == NULL)
      return NULL;
    g_ptr_array_add(fields, field);
    end = *csv->at;
    csv->at += end != '\0';
    csv->line += end == '\n';
  }
  g_ptr_array_add(fields, NULL);
  return (GStrv) g_ptr_array_steal(fields, NULL);
}
