#pragma once

#include "view.h"

void graft_show_caches(GtkWidget *parent);
