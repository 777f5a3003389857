#include <fmt/ranges.h>

#include <cstring>
#include <iostream>

#include "cli/commands.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::cli {

void tokenize(const std::string& model) {
  const auto tokenizer = load_tokenizer(find_tokenizer(model, "tokenize"));
  // Unlike a LineReader, this answers each line as it comes: reading flushes the output.
  std::ios::sync_with_stdio(false);
  int64_t number = 1;
  for (std::string line; std::cout && std::getline(std::cin, line); ++number) {
    if (number == 1 && line.starts_with("\uFEFF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    try {
      std::cout << fmt::format("[{}]\n", fmt::join(tokenizer->encode(line), ", "));
    } catch (const InputError& error) {
      throw InputError("standard input: line {}: {}", number, error.what());
    }
  }
  if (std::cin.bad()) throw InputError("standard input: cannot read: {}", std::strerror(errno));
  if (!std::cout.flush()) throw RunError("standard output: cannot write: {}", std::strerror(errno));
}

}  // namespace lockstep::cli
