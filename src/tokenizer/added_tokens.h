#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// A token that is found by its spelling before the text is split into words, like <|endoftext|>.
struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool lstrip = false;  // it swallows the spaces before it
  bool rstrip = false;
  bool normalized = false;  // it is looked for in the normalized text, between the other tokens
  bool special = false;
};

class AddedTokens {
 public:
  using OnText = std::function<void(std::string_view)>;

  void add(const AddedToken& token);
  // Appends the tokens that `text` spells to `ids`, and hands over the text between them in turn.
  void split(std::string_view text, std::vector<int32_t>& ids, const OnText& on_text) const;
  // Whether a token could span or strip across `at`, judging only by the bytes on either side.
  bool may_cross(std::string_view text, size_t at) const;

 private:
  std::array<std::vector<AddedToken>, 256> by_first_byte_;  // the longest first
  std::vector<bool> crossed_pairs_ = std::vector<bool>(1 << 16);
};

}  // namespace lockstep
