#include "metrics/entities.h"

namespace lockstep {
namespace {

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

}  // namespace

bool marks_entities(const std::string& tag) {
  return tag == "O" ||
         (!tag.empty() && is_one_of(tag[0], "BIESLU") && (tag.size() == 1 || tag[1] == '-'));
}

std::vector<Entity> entities_in(std::span<const std::string> tags) {
  std::vector<Entity> entities;
  bool is_open = false;
  for (size_t word = 0; word < tags.size(); ++word) {
    const std::string& tag = tags[word];
    const std::string type = tag.size() > 2 ? tag.substr(2) : "_";
    if (is_open && is_one_of(tag[0], "IEL") && type == entities.back().type) {
      entities.back().end = word + 1;
    } else if (tag != "O") {
      entities.push_back({type, word, word + 1});
    }
    is_open = is_one_of(tag[0], "BI");
  }
  return entities;
}

}  // namespace lockstep
