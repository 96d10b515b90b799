/* Numbers and durations as text. Only those that are for people follow the locale. */
#pragma once

#include <glib.h>

typedef struct {
  char text[G_ASCII_DTOSTR_BUF_SIZE];
} GraftNumberText;

/* The shortest text that reads back as the same value. */
GraftNumberText graft_format_double(double value);
GraftNumberText graft_format_float(float value);

/* Takes the whole of @text as one finite number. */
gboolean graft_parse_double(const char *text, double *value);

/* The whole number from 0 up that @text is, or −1 if it is NULL or anything else. */
int graft_parse_count(const char *text);

/* For people: "1.5 GiB". */
GraftNumberText graft_format_bytes(guint64 bytes);

/* For people, the time of a step: "0.42 s", "3.1 s". */
GraftNumberText graft_format_step(double seconds);

/* For people: "45 s", "12 min", "3 h 05 min". */
char *graft_format_duration(double seconds);

/* "1 GB of 5 GB, DETAIL", or only the @detail if the @total is not known. */
char *graft_describe_download(gint64 done, gint64 total, const char *detail);
