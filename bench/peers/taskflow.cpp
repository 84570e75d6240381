// Taskflow with one worker.
#include <taskflow/taskflow.hpp>
#include <vector>

#include "peer.h"

struct Flow {
  tf::Executor executor{1};
  tf::Taskflow taskflow;
};

extern "C" Flow* build(const peer_graph* graph) {
  const auto flow = new Flow;
  const peer_node* nodes = peer_nodes(graph);
  std::vector<tf::Task> tasks;
  for (int i = 0; i < graph->node_count; ++i)
    tasks.push_back(flow->taskflow.emplace([node = nodes[i]] { node.kernel(node.context); }));
  for (int i = 0; i < graph->node_count; ++i)
    for (int edge = graph->successor_starts[i]; edge < graph->successor_starts[i + 1]; ++edge)
      tasks[i].precede(tasks[graph->successors[edge]]);
  return flow;
}

extern "C" int run(Flow* flow) {
  flow->executor.run(flow->taskflow).wait();
  return 0;
}
