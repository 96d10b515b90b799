/* The program as the desktop sees it: one instance, its command line, notifications and suspend. */
#pragma once

#include "job/queue.h"
#include "widgets.h"

#define GRAFT_TYPE_APPLICATION (graft_application_get_type())
G_DECLARE_FINAL_TYPE(GraftApplication, graft_application, GRAFT, APPLICATION, AdwApplication)

GApplication *graft_application_new(void);

/* Exists from start-up to shutdown. */
GraftQueue *graft_application_queue(GraftApplication *application);
