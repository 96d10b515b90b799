/* Comma-separated values, as spreadsheets save them and people type them. */
#pragma once

#include "base/error.h"

typedef struct {
  const char *at; /* in text whose lines end in "\n" */
  char separator;
  int line; /* of @at */
} GraftCsv;

/* The fields of the next record, and moves past it. NULL if a quotation mark is never closed. */
GStrv graft_csv_next(GraftCsv *csv);
