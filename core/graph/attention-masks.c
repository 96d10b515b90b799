#include "graph/graph.h"

void
graft_graph_share_masks(GraftGraph *graph)
{
}
