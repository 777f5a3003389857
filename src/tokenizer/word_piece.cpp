// BERT's WordPiece: the longest token that fits, again and again.
#include <algorithm>

#include "files/utf8.h"
#include "tokenizer/subwords.h"

namespace lockstep {

Encoder word_piece_encoder(const Subwords& subwords) {
  const Vocabulary::Node inside = subwords.vocabulary.node_of(subwords.continuation);
  return [&subwords, inside](std::string_view word, std::vector<int32_t>& ids) {
    const size_t first = ids.size();
    const size_t characters = word.size() - std::ranges::count_if(word, continues_character);
    for (auto node = Vocabulary::root; !word.empty() && characters <= subwords.longest_word;
         node = inside) {
      int32_t longest = Vocabulary::none;
      size_t taken = 0;
      subwords.vocabulary.for_each_prefix(node, word, [&](int32_t id, size_t length) {
        longest = id;
        taken = length;
      });
      if (taken == 0) break;
      ids.push_back(longest);
      word.remove_prefix(taken);
    }
    if (word.empty()) return;
    ids.resize(first);
    if (subwords.unknown) ids.push_back(*subwords.unknown);
  };
}

}  // namespace lockstep
