/* Shows an image or a clip that is loaded, and scaled down, away from the main loop. */
#pragma once

#include "io/image/image.h"
#include "widgets.h"

#define GRAFT_TYPE_THUMBNAIL (graft_thumbnail_get_type())
G_DECLARE_FINAL_TYPE(GraftThumbnail, graft_thumbnail, GRAFT, THUMBNAIL, GtkWidget)

/* At least @side pixels square. With @large, images are not scaled down as they load. A template
 * gives these as "height-request" and "vexpand". */
GtkWidget *graft_thumbnail_new(int side, gboolean large);

/* Either may be NULL. What was shown stays until the file has loaded, unless it is cleared first.
 * @rate is of the frames of @image, if it has any. */
void graft_thumbnail_set_path(GtkWidget *thumbnail, const char *path);
void graft_thumbnail_set_image(GtkWidget *thumbnail, GraftImage *image, double rate);

typedef enum {
  GRAFT_FIRST_FRAME, /* a new thumbnail's: files are loaded without their other frames */
  GRAFT_PAUSED,
  GRAFT_PLAYING, /* in a loop; it emits "advanced" at each frame */
} GraftPlayback;

void graft_thumbnail_set_playback(GtkWidget *thumbnail, GraftPlayback playback);
/* Pauses it at the frame that @other shows. */
void graft_thumbnail_hold_like(GtkWidget *thumbnail, GtkWidget *other);
/* For what nobody has asked to play: it does, unless the desktop has animations turned off. */
GraftPlayback graft_usual_playback(void);
/* How far the clip is, from 0 to 1; −1 if there is none. */
double graft_thumbnail_moment(GtkWidget *thumbnail);

/* Makes @box hold one thumbnail, named "reference-image", for each of @paths, which may be NULL. It
 * is hidden while it has none. */
void graft_thumbnail_show_references(GtkWidget *box, GStrv paths, int side, gboolean large);

/* Marks its corner. A list has hundreds of rows, so this is no widget of its own. */
void graft_thumbnail_show_warning(GtkWidget *thumbnail, gboolean warned);
void graft_thumbnail_show_star(GtkWidget *thumbnail, gboolean starred);

/* A word or two in the opposite corner, or NULL. */
void graft_thumbnail_show_tag(GtkWidget *thumbnail, const char *tag);
