/* The least that a scheduler can cost: plain C loops, and the kernel that every side runs. */
#include <stdint.h>
#include <stdlib.h>

#include "ge_kernel.h"
#include "peer.h"

int count_firing(ge_context* context) {
  ++*(int64_t*)ge_user_data(context);
  return GE_OK;
}

typedef struct {
  peer_graph graph;
  peer_node* nodes;
  int32_t *indegree, *initial, *ready, *starts, start_count;
} loops;

void* build(const peer_graph* graph) {
  const int32_t count = graph->node_count;
  loops* self = calloc(1, sizeof *self);
  self->graph = *graph;
  self->nodes = peer_nodes(graph);
  self->indegree = calloc(4 * (count + 1), sizeof(int32_t));
  self->initial = self->indegree + count + 1;
  self->ready = self->initial + count + 1;
  self->starts = self->ready + count + 1;
  for (int32_t edge = 0; edge < graph->successor_starts[count]; ++edge)
    ++self->initial[graph->successors[edge]];
  for (int32_t node = 0; node < count; ++node)
    if (!(self->indegree[node] = self->initial[node])) self->starts[self->start_count++] = node;
  return self;
}

int run_pointers(loops* self) {
  const peer_node* end = self->nodes + self->graph.node_count;
  for (const peer_node* node = self->nodes; node != end; ++node)
    if (node->kernel(node->context)) return 1;
  return 0;
}

static inline int kahn(loops* self, int branchless) {
  const int32_t *starts = self->graph.successor_starts, *successors = self->graph.successors;
  const int32_t* initial = self->initial;
  const peer_node* nodes = self->nodes;
  int32_t *indegree = self->indegree, *head = self->ready, *tail = head + self->start_count;
  memcpy(head, self->starts, self->start_count * sizeof *head);
  while (head != tail) {
    const int32_t node = *head++;
    if (nodes[node].kernel(nodes[node].context)) return 1;
    for (int32_t edge = starts[node], end = starts[node + 1]; edge < end; ++edge) {
      const int32_t next = successors[edge], left = indegree[next] - 1, restored = initial[next];
      if (branchless) {
        *tail = next;
        tail += !left;
        indegree[next] = left ? left : restored;
      } else if (left) {
        indegree[next] = left;
      } else {
        indegree[next] = restored;
        *tail++ = next;
      }
    }
  }
  return 0;
}

int run_kahn(loops* self) { return kahn(self, 0); }
int run_kahn_branchless(loops* self) { return kahn(self, 1); }

/* user_data points at a number of rounds, each of which waits for the one before. */
int keep_busy(ge_context* context) {
  double x = *(const double*)ge_data(ge_input(context, 0));
  for (int64_t left = *(const int64_t*)ge_user_data(context); left > 0; --left) x = x * 0.999 + 1;
  *(double*)ge_data(ge_output(context, 0)) = x;
  return GE_OK;
}
