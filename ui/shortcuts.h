#pragma once

#include "widgets.h"

void graft_show_shortcuts(GtkWidget *parent);
