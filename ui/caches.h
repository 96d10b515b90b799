#pragma once

#include "widgets.h"

void graft_show_caches(GtkWidget *parent);
