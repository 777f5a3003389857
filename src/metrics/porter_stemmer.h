#pragma once

#include <string>

namespace lockstep {

// Porter's algorithm (1980) with the changes that NLTK makes by default, for a word of a-z and 0-9.
std::string porter_stem(std::string word);

}  // namespace lockstep
