#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// Whether `prediction` is one of the answers, but for case, ASCII punctuation, the words a, an and
// the, and spacing: the measure of SQuAD and FiD. All must be valid UTF-8.
bool exact_match(std::string_view prediction, std::span<const std::string> answers);

}  // namespace lockstep
