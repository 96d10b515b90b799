/* Drawing a run's curves with Cairo. The cost depends on the width, not on the number of points. */
#pragma once

#include "job/run.h"

#include <gtk/gtk.h>

typedef struct {
  GraftRun *run;
  GPtrArray *others;  /* GraftRun, drawn for comparison */
  double first, last; /* the steps in view */
  double pointer;     /* the step to give values for, or NaN */
  GdkRGBA ink;
  gboolean dark;
} GraftPlot;

/* Where the curves start and end across a widget of @width. */
#define GRAFT_PLOT_LEFT 58.0
#define GRAFT_PLOT_RIGHT(width) ((width) -24.0)

GdkRGBA graft_plot_action_colour(gboolean dark);

void graft_plot_draw(const GraftPlot *plot, cairo_t *cr, PangoLayout *layout, int width,
                     int height);
