/* A panel that moves below its page in a narrow window. libadwaita 1.2 has no breakpoints. */
#include "widgets.h"

#define PANEL_WIDTH 320
#define LEAST_PAGE_WIDTH 560
#define PANEL_SHARE_OF_HEIGHT 0.4

static int
least_size(GtkWidget *child, GtkOrientation orientation)
{
  int least = 0;

  gtk_widget_measure(child, orientation, -1, &least, NULL, NULL, NULL);
  return least;
}

static void
measure(GtkWidget *box, GtkOrientation orientation, int for_size, int *minimum, int *natural,
        int *minimum_baseline, int *natural_baseline)
{
  int page = least_size(gtk_widget_get_first_child(box), orientation),
      panel = least_size(gtk_widget_get_last_child(box), orientation);

  *minimum = *natural = orientation == GTK_ORIENTATION_HORIZONTAL ? MAX(page, panel) : page + panel;
}

static void
allocate(GtkWidget *box, int width, int height, int baseline)
{
  GtkWidget *page = gtk_widget_get_first_child(box), *panel = gtk_widget_get_last_child(box);
  GtkAllocation for_page = {0, 0, width, height}, for_panel = for_page;
  int side = MAX(PANEL_WIDTH, least_size(panel, GTK_ORIENTATION_HORIZONTAL));

  if (width - side >= MAX(LEAST_PAGE_WIDTH, least_size(page, GTK_ORIENTATION_HORIZONTAL))) {
    for_panel.width = side;
    for_panel.x = for_page.width = width - side;
    if (gtk_widget_get_direction(box) == GTK_TEXT_DIR_RTL) {
      for_panel.x = 0;
      for_page.x = side;
    }
  } else {
    int least = least_size(panel, GTK_ORIENTATION_VERTICAL),
        most = height - least_size(page, GTK_ORIENTATION_VERTICAL);

    for_panel.height = CLAMP((int) (height * PANEL_SHARE_OF_HEIGHT), least, most);
    for_panel.y = for_page.height = height - for_panel.height;
  }
  gtk_widget_size_allocate(page, &for_page, -1);
  gtk_widget_size_allocate(panel, &for_panel, -1);
}

void
graft_lay_out_side_panel(GtkWidget *box)
{
  gtk_widget_set_layout_manager(box, gtk_custom_layout_new(NULL, measure, allocate));
}
