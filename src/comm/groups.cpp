#include "comm/groups.h"

#include "comm/collective_log.h"

namespace lockstep {

Members Members::all_of(const World& world) { return {CollectiveLog::world, world.ranks()}; }

Groups::Groups(Group& all, const Mesh& mesh, const std::vector<int>& tied_stages, const Open& open)
    : Groups(all) {
  const auto add = [&](Peers peers, std::string name) {
    const Members members{std::move(name), mesh.members(peers, tied_stages)};
    std::unique_ptr<Group> group = open(members);
    if (members.size() > 1) by_peers_[peers] = group.get();
    if (group) own_.push_back(std::move(group));
  };
  if (mesh.replicas() < mesh.ranks()) by_peers_.erase(Peers::replicas);
  if (mesh.replicas() < mesh.ranks() && mesh.replicas() > 1) add(Peers::replicas, "replicas");
  if (mesh.tensor > 1) add(Peers::tensor, "tensor");
  if (mesh.context > 1) add(Peers::context, "context");
  if (mesh.experts > 1) add(Peers::experts, "experts");
  if (mesh.experts > 1 && mesh.replicas() > mesh.experts)
    add(Peers::expert_replicas, "expert replicas");
  // First the links that begin at an even stage, and then the others.
  for (int parity = 0; parity < std::min(mesh.pipeline - 1, 2); ++parity) {
    const bool begins_here = mesh.stage() % 2 == parity;
    const int first = mesh.stage() - (begins_here ? 0 : 1);
    add(begins_here ? Peers::next_stage : Peers::previous_stage,
        fmt::format("stages {} and {}", first, first + 1));
  }
  if (!tied_stages.empty()) add(Peers::tied_stages, "tied stages");
}

Group* Groups::find(Peers peers) const {
  const auto found = by_peers_.find(peers);
  return found == by_peers_.end() ? nullptr : found->second;
}

void Groups::poll() const {
  by_peers_.at(Peers::all)->poll();
  for (const std::unique_ptr<Group>& group : own_) group->poll();
}

void Groups::close() {
  for (const std::unique_ptr<Group>& group : own_) group->close();
}

}  // namespace lockstep
