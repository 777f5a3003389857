#pragma once

#include <memory>

#include "deck/deck.h"
#include "tasks/dialogue/formats.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {

struct DialogueOptions {
  std::string layout;  // auto, roles or eos
  int64_t history{};
  std::optional<int64_t> turn_length;
  bool turn_types{};
};

// How turns become tokens.
class DialogueLayout {
 public:
  virtual ~DialogueLayout() = default;

  virtual void add_examples(const Dialogue& dialogue, Yield& yield) const = 0;
  // What comes before the reply to these turns. The oldest tokens go if there are over `most`.
  virtual Example prompt(std::span<const std::string> history, int64_t most) const = 0;
};

// Those of the layout `roles`, if the deck or its data call for it.
void add_dialogue_tokens(const Deck& deck, Tokenizer& tokenizer);
// The layout that the deck and the tokenizer call for. Both must outlive it.
std::unique_ptr<DialogueLayout> dialogue_layout(const Deck& deck, const Tokenizer& tokenizer,
                                                int64_t max_length);

}  // namespace lockstep
