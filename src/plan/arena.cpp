#include "plan/arena.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {

std::vector<ArenaBuffer> find_buffers(const Graph& graph, const Nodes& nodes) {
  std::vector<ArenaBuffer> buffers;
  std::vector<int> latest(graph.value_count(), -1);
  for (int step = 0; step < std::ssize(nodes); ++step) {
    for (const Value value : nodes[step].writes) {
      if (!graph[value].visits_arena()) continue;
      latest[value.id] = static_cast<int>(buffers.size());
      const int64_t bytes = round_up(graph.largest(value).bytes(), buffer_alignment);
      buffers.push_back({value, bytes, step, step});
    }
    for (const Value read : nodes[step].reads) {
      const Value value = graph.owner(read);
      if (!graph[value].visits_arena()) continue;
      if (latest[value.id] < 0) {
        throw RunError("{} reads {}, which nothing wrote", nodes[step].name, graph[value].name);
      }
      buffers[latest[value.id]].last_step = step;
    }
  }
  return buffers;
}

// The largest go first, each into the lowest gap that is free for its whole life.
int64_t assign_offsets(std::span<ArenaBuffer> buffers, bool reuse) {
  std::vector<ArenaBuffer*> by_size;
  for (ArenaBuffer& buffer : buffers) by_size.push_back(&buffer);
  std::ranges::stable_sort(by_size, std::greater{}, &ArenaBuffer::bytes);

  std::vector<const ArenaBuffer*> by_offset;
  int64_t size = 0;
  for (ArenaBuffer* buffer : by_size) {
    buffer->offset = 0;
    for (const ArenaBuffer* placed : by_offset) {
      if (reuse && !placed->lives_with(*buffer)) continue;
      if (buffer->offset + buffer->bytes <= placed->offset) break;
      buffer->offset = std::max(buffer->offset, placed->offset + placed->bytes);
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, buffer->offset, {}, &ArenaBuffer::offset),
                     buffer);
    size = std::max(size, buffer->offset + buffer->bytes);
  }
  return size;
}

}  // namespace lockstep
