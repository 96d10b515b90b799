#pragma once

#include "widgets.h"

void graft_show_help(GtkWidget *parent);
