/* What bench/dags.py hands to each peer. A peer exports build(graph), and functions that run it. */
#include <stdint.h>
#include <stdlib.h>

#include "ge_kernel.h"

typedef struct {
  int32_t node_count;
  const int32_t* successor_starts; /* [node_count + 1] */
  const int32_t* successors;
  ge_kernel kernel;
  int64_t* counters; /* [node_count] */
} peer_graph;

typedef struct {
  ge_kernel kernel;
  ge_context* context;
} peer_node;

/* Never freed: a benchmark builds a few graphs and exits. */
static inline peer_node* peer_nodes(const peer_graph* graph) {
  peer_node* nodes = (peer_node*)calloc(graph->node_count, sizeof *nodes);
  ge_context* contexts = (ge_context*)calloc(graph->node_count, sizeof *contexts);
  for (int32_t node = 0; node < graph->node_count; ++node) {
    contexts[node].user_data = graph->counters + node;
    nodes[node].kernel = graph->kernel;
    nodes[node].context = contexts + node;
  }
  return nodes;
}
