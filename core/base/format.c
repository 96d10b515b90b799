#include "base/format.h"

#include <glib/gi18n.h>
#include <math.h>

static GraftNumberText
format_shortest(double value, gboolean single)
{
  GraftNumberText number;

  /* %g drops trailing zeros, and from six digits on it spells ordinary integers in full. */
  for (int digits = 6; digits <= 17; digits++) {
    char format[8];

    g_snprintf(format, sizeof format, "%%.%dg", digits);
    g_ascii_formatd(number.text, sizeof number.text, format, value);

    double read = g_ascii_strtod(number.text, NULL);
    if (single ? (float) read == (float) value : read == value)
      break;
  }
  return number;
}

GraftNumberText
graft_format_double(double value)
{
  return format_shortest(value, FALSE);
}

GraftNumberText
graft_format_float(float value)
{
  return format_shortest(value, TRUE);
}

gboolean
graft_parse_double(const char *text, double *value)
{
  char *end = NULL;

  *value = g_ascii_strtod(text, &end);
  return end != text && *end == '\0' && isfinite(*value);
}

int
graft_parse_count(const char *text)
{
  guint64 count = 0;

  return text != NULL && g_ascii_string_to_unsigned(text, 10, 0, G_MAXINT, &count, NULL)
           ? (int) count
           : -1;
}

GraftNumberText
graft_format_bytes(guint64 bytes)
{
  g_autofree char *text = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
  GraftNumberText number;

  g_strlcpy(number.text, text, sizeof number.text);
  return number;
}

GraftNumberText
graft_format_step(double seconds)
{
  GraftNumberText result;

  g_snprintf(result.text, sizeof result.text, "%.*f s", seconds < 1 ? 2 : 1, seconds);
  return result;
}

char *
graft_format_duration(double seconds)
{
  long whole = lround(seconds);
  long minutes = lround(seconds / 60);

  if (whole < 100)
    return g_strdup_printf(_("%ld s"), whole);
  if (minutes < 60)
    return g_strdup_printf(_("%ld min"), minutes);
  if (minutes >= 72L * 60)
    return g_strdup_printf(_("%ld days"), lround(seconds / (24 * 3600)));
  return g_strdup_printf(_("%ld h %02ld min"), minutes / 60, minutes % 60);
}

char *
graft_describe_download(gint64 done, gint64 total, const char *detail)
{
  g_autofree char *part = g_format_size(done), *whole = g_format_size(total);
  return total > 0 ? g_strdup_printf(_("%s of %s, %s"), part, whole, detail) : g_strdup(detail);
}
