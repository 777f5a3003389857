#include "plan/frozen.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/error.h"
#include "core/strings.h"

namespace lockstep {
namespace {

bool matches_words(std::string_view pattern, const std::string& name) {
  const std::string words = fmt::format("*.{}.*", trimmed(pattern, "."));
  return fnmatch(words.c_str(), ("." + name + ".").c_str(), 0) == 0;
}

}  // namespace

bool Frozen::operator()(const std::string& parameter) const {
  return std::ranges::any_of(patterns, [&](auto& one) { return matches_words(one, parameter); });
}

void Frozen::check(const Graph& graph) const {
  const std::vector<Parameter>& all = graph.parameters();
  for (const std::string& pattern : patterns) {
    if (std::ranges::any_of(all, [&](auto& one) { return matches_words(pattern, one.name); })) {
      continue;
    }
    throw InputError("{}: '{}' matches no parameter; they have names like {} and {}", where,
                     without_controls(pattern), all.front().name, all[all.size() / 2].name);
  }
  if (std::ranges::none_of(all, [](auto& one) { return static_cast<bool>(one.gradient); })) {
    throw InputError("{}: it leaves no parameter to train", where);
  }
}

}  // namespace lockstep
