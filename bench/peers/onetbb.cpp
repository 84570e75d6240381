// A oneTBB flow graph on the calling thread.
#include <oneapi/tbb/flow_graph.h>
#include <oneapi/tbb/global_control.h>

#include <deque>
#include <vector>

#include "peer.h"

using tbb::flow::continue_msg;

struct Flow {
  tbb::global_control one_thread{tbb::global_control::max_allowed_parallelism, 1};
  tbb::flow::graph graph;
  // The lightweight policy is no option: it recurses on the graph's depth.
  std::deque<tbb::flow::continue_node<continue_msg>> nodes;
  std::vector<int> starts;
};

extern "C" Flow* build(const peer_graph* graph) {
  const auto flow = new Flow;
  const peer_node* nodes = peer_nodes(graph);
  std::vector<bool> awaits(graph->node_count);
  for (int i = 0; i < graph->node_count; ++i)
    flow->nodes.emplace_back(flow->graph,
                             [node = nodes[i]](continue_msg) { node.kernel(node.context); });
  for (int i = 0; i < graph->node_count; ++i) {
    if (!awaits[i]) flow->starts.push_back(i);
    for (int edge = graph->successor_starts[i]; edge < graph->successor_starts[i + 1]; ++edge) {
      tbb::flow::make_edge(flow->nodes[i], flow->nodes[graph->successors[edge]]);
      awaits[graph->successors[edge]] = true;
    }
  }
  return flow;
}

extern "C" int run(Flow* flow) {
  for (const int start : flow->starts) flow->nodes[start].try_put({});
  flow->graph.wait_for_all();
  return 0;
}
