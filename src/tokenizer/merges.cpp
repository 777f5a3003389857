#include "tokenizer/merges.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "core/progress.h"
#include "core/random.h"

namespace lockstep {

Merges::Merges(const std::vector<Rule>& rules) : slots_(std::bit_ceil(2 * rules.size() + 1)) {
  int32_t rank = 0;
  for (const Rule& rule : rules) slots_[slot_of(rule.left, rule.right)] = {rule, rank++};
}

size_t Merges::slot_of(int32_t left, int32_t right) const {
  const size_t mask = slots_.size() - 1;
  size_t at = mix64(static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right)) & mask;
  while (slots_[at].rank >= 0 && (slots_[at].rule.left != left || slots_[at].rule.right != right)) {
    at = (at + 1) & mask;
  }
  return at;
}

void Merges::apply(std::vector<int32_t>& ids, size_t first) const {
  constexpr int32_t gone = -1;
  int32_t* word = ids.data() + first;
  const auto length = static_cast<int32_t>(ids.size() - first);
  if (length < 2) return;

  // The symbols form a linked list. The heap holds rank << 32 | place for each pair that could
  // merge; an entry that a neighbour's merge has overtaken is noticed when it comes up.
  struct Link {
    int32_t previous;
    int32_t next;
  };
  thread_local std::vector<Link> links;
  thread_local std::vector<int64_t> heap;
  const auto pair_at = [&](int32_t place) -> const Slot* {
    if (place < 0 || word[place] == gone || links[place].next == length) return nullptr;
    const Slot& slot = slots_[slot_of(word[place], word[links[place].next])];
    return slot.rank >= 0 ? &slot : nullptr;
  };
  const auto offer = [&](int32_t place) {
    if (const Slot* slot = pair_at(place)) {
      heap.push_back(int64_t{slot->rank} << 32 | place);
      std::ranges::push_heap(heap, std::greater());
    }
  };

  links.resize(length);
  for (int32_t place = 0; place < length; ++place) links[place] = {place - 1, place + 1};
  for (int32_t place = 0; place < length; ++place) offer(place);
  for (int64_t turn = 1; !heap.empty(); ++turn) {
    if (turn % (1 << 20) == 0) progress::beat();
    std::ranges::pop_heap(heap, std::greater());
    const int64_t rank = heap.back() >> 32;
    const auto place = static_cast<int32_t>(heap.back());
    heap.pop_back();
    const Slot* slot = pair_at(place);
    if (slot == nullptr || slot->rank != rank) continue;
    Link& link = links[place];
    word[place] = slot->rule.merged;
    word[link.next] = gone;
    link.next = links[link.next].next;
    if (link.next < length) links[link.next].previous = place;
    offer(link.previous);
    offer(place);
  }
  ids.resize(first + (std::remove(word, word + length, gone) - word));
}

}  // namespace lockstep
