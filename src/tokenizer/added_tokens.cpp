#include "tokenizer/added_tokens.h"

#include <algorithm>

#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

size_t pair_index(uint8_t before, uint8_t after) { return before << 8 | after; }

}  // namespace

void AddedTokens::add(const AddedToken& token) {
  const std::string& content = token.content;
  if (content.empty()) return;  // the normalizers left nothing of it
  auto& rivals = by_first_byte_[static_cast<uint8_t>(content[0])];
  const auto shorter = [&](const AddedToken& rival) {
    return rival.content.size() < content.size();
  };
  rivals.insert(std::ranges::find_if(rivals, shorter), token);
  for (size_t at = 1; at < content.size(); ++at) {
    crossed_pairs_[pair_index(content[at - 1], content[at])] = true;
  }
  for (int byte = 0; token.rstrip && byte < 256; ++byte) {
    crossed_pairs_[pair_index(content.back(), byte)] = true;
  }
  if (token.lstrip) crossed_pairs_[pair_index('\n', content[0])] = true;
}

void AddedTokens::split(std::string_view text, std::vector<int32_t>& ids,
                        const OnText& on_text) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    for (const AddedToken& token : by_first_byte_[static_cast<uint8_t>(text[at])]) {
      if (!text.substr(at).starts_with(token.content)) continue;
      std::string_view before = text.substr(done, std::max(at, done) - done);
      if (token.lstrip) {
        before = before.substr(0, start_of_run(before, before.size(), CharacterClass::space));
      }
      if (!before.empty()) on_text(before);
      ids.push_back(token.id);
      const size_t end = at + token.content.size();
      done = token.rstrip ? end_of_run(text, std::max(end, done), CharacterClass::space) : end;
      at = end - 1;
      break;
    }
  }
  if (done < text.size()) on_text(text.substr(done));
}

bool AddedTokens::may_cross(std::string_view text, size_t at) const {
  return crossed_pairs_[pair_index(text[at - 1], text[at])];
}

}  // namespace lockstep
