// Lets the Python tests compare tokenizers with their references where no command shows it. Each
// line of standard input is a JSON request, and is answered by one line.
#include <iostream>

#include "core/error.h"
#include "files/json.h"
#include "metrics/bleu.h"
#include "metrics/entities.h"
#include "metrics/exact_match.h"
#include "metrics/porter_stemmer.h"
#include "metrics/rouge.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {
namespace {

using Texts = std::vector<std::string>;

// Fed to last_safe_cut a few bytes at a time, as `prepare` feeds it blocks.
Json encode_in_parts(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int32_t> ids;
  int cuts = 0;
  size_t done = 0;
  for (size_t seen = 1; seen <= text.size(); ++seen) {
    if (seen < text.size() && (text[seen] & 0xc0) == 0x80) continue;
    const std::string_view part = text.substr(done, seen - done);
    const size_t cut = seen < text.size() ? tokenizer.last_safe_cut(part) : part.size();
    for (const int32_t id : tokenizer.encode(part.substr(0, cut))) ids.push_back(id);
    cuts += cut > 0 ? 1 : 0;
    done += cut;
  }
  return {{"ids", ids}, {"cuts", cuts}};
}

Json describe(const Tokenizer& tokenizer) {
  Json roles;
  for (const TokenRole role : {TokenRole::bos, TokenRole::eos, TokenRole::cls, TokenRole::sep,
                               TokenRole::pad, TokenRole::mask, TokenRole::unk}) {
    roles.push_back(tokenizer.find_token(role).value_or(-1));
  }
  std::vector<int32_t> special;
  for (int32_t id = 0; id < tokenizer.vocabulary_size(); ++id) {
    if (tokenizer.is_special(id)) special.push_back(id);
  }
  return {{"size", tokenizer.vocabulary_size()},
          {"roles", roles},
          {"special", special},
          {"opening", tokenizer.opening_tokens()},
          {"digest", tokenizer.digest()}};
}

Json answer(const Json& request, std::unique_ptr<Tokenizer>& tokenizer) {
  const auto text = [&](const char* key) { return request[key].get<std::string>(); };
  const auto texts = [&](const char* key) { return request[key].get<Texts>(); };
  if (request.contains("load")) {
    return describe(*(tokenizer = load_tokenizer(text("load"), request.contains("first_edition"))));
  }
  if (request.contains("has_digest")) return tokenizer->has_digest(request["has_digest"]);
  if (request.contains("word")) return tokenizer->add_word(text("word"));
  if (request.contains("lost")) {
    tokenizer->take_coverage();
    tokenizer->encode(text("lost"));
    const Coverage coverage = tokenizer->take_coverage();
    return {coverage.lost_bytes, coverage.bytes, coverage.first_lost};
  }
  if (request.contains("cut")) {
    const std::string whole = text("cut");
    const size_t cut = tokenizer->last_safe_cut(whole);
    return Json::array({whole.substr(0, cut), whole.substr(cut)});
  }
  if (request.contains("add")) return tokenizer->add_token(text("add"));
  if (request.contains("encode")) return tokenizer->encode(text("encode"));
  if (request.contains("in_parts")) return encode_in_parts(*tokenizer, text("in_parts"));
  if (request.contains("readable")) {
    return tokenizer->readable(request["readable"].get<std::vector<int32_t>>());
  }
  if (request.contains("save")) {
    tokenizer->save(text("save"));
    return describe(*tokenizer);
  }
  if (request.contains("stem")) return porter_stem(text("stem"));
  if (request.contains("match")) return exact_match(text("match"), texts("answers"));
  if (request.contains("bleu")) {
    return Bleu::of(request["bleu"].get<std::string>(), texts("reference")).score();
  }
  if (request.contains("entities")) {
    Json found = Json::array();
    for (const auto& [type, first, end] : entities_in(texts("entities"))) {
      found.push_back({type, first, end});
    }
    return found;
  }
  if (request.contains("label")) return greedy_rouge_labels(texts("label"), texts("reference"));
  if (request.contains("pick")) {
    return pick_with_trigram_blocking(texts("pick"), request["scores"].get<std::vector<float>>());
  }
  const Rouge scores = rouge(texts("rouge"), texts("reference"));
  return {scores.one, scores.two, scores.l, scores.l_sum};
}

}  // namespace
}  // namespace lockstep

int main() try {
  using namespace lockstep;
  std::unique_ptr<Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << json_text(answer(parse_json_object(line, "request"), tokenizer)) << '\n';
    } catch (const InputError& error) {
      std::cout << json_text({{"error", error.what()}}) << '\n';
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
