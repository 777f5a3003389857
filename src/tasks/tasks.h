#pragma once

#include "tasks/task.h"

namespace lockstep {

std::unique_ptr<Task> make_causal_lm(const TaskSetup& setup);
std::unique_ptr<Task> make_dialogue(const TaskSetup& setup);
void add_dialogue_tokens(const Deck& deck, Tokenizer& tokenizer);
std::unique_ptr<Task> make_extractive(const TaskSetup& setup);
std::unique_ptr<Task> make_masked_lm(const TaskSetup& setup);
void add_mask_token(const Deck& deck, Tokenizer& tokenizer);
std::unique_ptr<Task> make_fusion_qa(const TaskSetup& setup);
std::unique_ptr<Task> make_chat(const TaskSetup& setup);

}  // namespace lockstep
