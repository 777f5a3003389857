#include "tokenizer/tokenizer_json.h"

#include <algorithm>

#include "core/error.h"
#include "files/line_reader.h"
#include "files/utf8.h"
#include "tokenizer/character_map.h"

namespace lockstep {
namespace {

constexpr uint64_t most_tokens = 1 << 22;

std::string string_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

[[noreturn]] void refuse(const std::string& file, std::string_view option, const Json& value) {
  const std::string name = string_of(value.is_object() ? member(value, "type") : value);
  throw InputError("{}: {}: {} is not implemented; docs/tokenizers.md lists what is", file, option,
                   excerpt(name.empty() ? json_text(value) : name));
}

// A normalizer or pre-tokenizer as a list, with each Sequence opened up.
std::vector<const Json*> steps_of(const Json& step, const char* sequence) {
  if (step.is_null()) return {};
  if (member(step, "type") != "Sequence") return {&step};
  std::vector<const Json*> steps;
  for (const Json& part : member(step, sequence)) {
    std::ranges::copy(steps_of(part, sequence), std::back_inserter(steps));
  }
  return steps;
}

// Empty if it is not base 64.
std::string from_base64(std::string_view text) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = digits.find(digit);
    if (value == std::string_view::npos) return "";
    bits = bits << 6 | value;
    if ((count += 6) >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

void append_character_map(const Json& step, const std::string& file, std::vector<Normalizer>& to) {
  std::string map = from_base64(string_of(member(step, "precompiled_charsmap")));
  if (!CharacterMap::is_valid(map)) {
    throw InputError("{}: normalizer: the precompiled_charsmap is damaged", file);
  }
  to.push_back({Normalizer::Kind::character_map, std::move(map)});
}

Vocabulary read_vocabulary(const Json& ids, const std::string& file) {
  if (!ids.is_object() || ids.empty()) {
    throw InputError("{}: expected a vocabulary that maps tokens to ids", file);
  }
  std::vector<std::string> spellings;
  for (auto item = ids.begin(); item != ids.end(); ++item) {
    if (!item->is_number_unsigned() || item->get<uint64_t>() >= most_tokens) {
      throw InputError("{}: token {}: {} is not an id", file, excerpt(item.key()),
                       excerpt(json_text(*item)));
    }
    const auto id = item->get<size_t>();
    if (id >= spellings.size()) spellings.resize(id + 1);
    if (!spellings[id].empty()) throw InputError("{}: two tokens have the id {}", file, id);
    spellings[id] = item.key();
  }
  return Vocabulary(std::move(spellings));
}

void add_merge(Subwords& bpe, const std::string& left, const std::string& right,
               const std::string& file) {
  const auto id_of = [&](const std::string& spelling) {
    if (const auto id = bpe.vocabulary.find(spelling)) return *id;
    throw InputError("{}: merge {}, {}: {} is not in the vocabulary", file, bpe.merges.size() + 1,
                     excerpt(left + " " + right), excerpt(spelling));
  };
  bpe.merges.push_back({id_of(left), id_of(right), id_of(left + right)});
}

void add_merge(Subwords& bpe, const std::string& pair, const std::string& file) {
  const size_t space = pair.find(' ');
  add_merge(bpe, pair.substr(0, space), space == std::string::npos ? "" : pair.substr(space + 1),
            file);
}

Subwords read_bpe(const Json& model, Subwords::Kind kind, const std::string& file) {
  for (const std::string option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = member(model, option);
    const bool is_off = value.is_null() || value == 0 || value == Json(Json::value_t::string);
    if (!is_off) refuse(file, "model." + option, value);
  }
  Subwords bpe{.kind = kind,
               .vocabulary = read_vocabulary(member(model, "vocab"), file),
               .fuse_unknown = flag_of(model, "fuse_unk"),
               .byte_fallback = flag_of(model, "byte_fallback"),
               .ignore_merges = flag_of(model, "ignore_merges")};
  if (bpe.byte_fallback && kind == Subwords::Kind::byte_bpe) {
    refuse(file, "model.byte_fallback after ByteLevel", true);
  }
  bpe.unknown = bpe.vocabulary.find(string_of(member(model, "unk_token")));
  for (const Json& merge : member(model, "merges")) {
    if (merge.is_array() && merge.size() == 2) {
      add_merge(bpe, string_of(merge[0]), string_of(merge[1]), file);
    } else {
      add_merge(bpe, string_of(merge), file);
    }
  }
  return bpe;
}

Subwords read_word_piece(const Json& model, const std::string& file) {
  Subwords pieces{.kind = Subwords::Kind::word_piece,
                  .vocabulary = read_vocabulary(member(model, "vocab"), file),
                  .continuation = string_of(member(model, "continuing_subword_prefix"))};
  pieces.unknown = pieces.vocabulary.find(string_of(member(model, "unk_token")));
  const Json& longest = member(model, "max_input_chars_per_word");
  if (longest.is_number_unsigned()) pieces.longest_word = longest.get<uint64_t>();
  return pieces;
}

Subwords read_unigram(const Json& model, const std::string& file) {
  Subwords unigram{.kind = Subwords::Kind::unigram,
                   .byte_fallback = flag_of(model, "byte_fallback")};
  std::vector<std::string> spellings;
  for (const Json& piece : member(model, "vocab")) {
    if (!piece.is_array() || piece.size() != 2 || !piece[0].is_string() || !piece[1].is_number()) {
      throw InputError("{}: token {}: {} is not a token and its score", file, spellings.size(),
                       excerpt(json_text(piece)));
    }
    spellings.push_back(string_of(piece[0]));
    unigram.scores.push_back(piece[1].get<double>());
  }
  if (spellings.empty()) throw InputError("{}: expected a vocabulary of tokens and scores", file);
  if (const Json& id = member(model, "unk_id"); !id.is_null()) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= spellings.size()) {
      throw InputError("{}: model.unk_id: {} is not an id", file, excerpt(json_text(id)));
    }
    unigram.unknown = id.get<int32_t>();
  }
  unigram.vocabulary = Vocabulary(std::move(spellings));
  return unigram;
}

Normalizer read_replacement(const Json& step, const std::string& file) {
  const Json& pattern = member(step, "pattern");
  const std::string literal = string_of(member(pattern, "String"));
  const std::string content = string_of(member(step, "content"));
  if (!literal.empty()) return {Normalizer::Kind::replace, literal, content};
  if (member(pattern, "Regex") != " {2,}") refuse(file, "normalizer: Replace: pattern", pattern);
  return {Normalizer::Kind::squeeze_spaces, "", content};
}

Splitter read_split(const Json& step, const std::string& file) {
  const Json& behavior = member(step, "behavior");
  if (behavior != "Isolated") refuse(file, "pre_tokenizer: Split: behavior", behavior);
  if (flag_of(step, "invert")) refuse(file, "pre_tokenizer: Split: invert", true);
  const std::string pattern = string_of(member(member(step, "pattern"), "Regex"));
  if (pattern == llama3_pattern) return Splitter::llama3;
  if (pattern == qwen2_pattern) return Splitter::qwen2;
  if (pattern == gpt2_pattern) return Splitter::gpt2;
  refuse(file, "pre_tokenizer: Split: pattern", member(step, "pattern"));
}

// `is_first`: nothing before it can have moved the start of the text.
void append_metaspace(const Json& step, bool is_first, const std::string& file,
                      std::vector<Splitter>& to) {
  const Json& mark = member(step, "replacement");
  if (string_of(mark) != word_mark) refuse(file, "pre_tokenizer: Metaspace: replacement", mark);
  std::string scheme = string_of(member(step, "prepend_scheme"));
  if (scheme.empty()) scheme = flag_of(step, "add_prefix_space", true) ? "always" : "never";
  to.push_back(Splitter::mark_spaces);
  if (scheme == "always") {
    to.push_back(Splitter::mark_each);
  } else if (scheme == "first" && is_first) {
    to.push_back(Splitter::mark_first);
  } else if (scheme != "never") {
    refuse(file, "pre_tokenizer: Metaspace after another step: prepend_scheme", scheme);
  }
  if (flag_of(step, "split", true)) to.push_back(Splitter::at_marks);
}

}  // namespace

Subwords read_subwords(const Json& tokenizer, const std::string& file) {
  const Json& model = member(tokenizer, "model");
  Json type = member(model, "type");
  // Old files leave the type out.
  if (type.is_null() && model.contains("merges")) type = "BPE";
  if (type.is_null() && model.contains("max_input_chars_per_word")) type = "WordPiece";
  if (type.is_null() && member(model, "vocab").is_array()) type = "Unigram";

  const auto splitters = steps_of(member(tokenizer, "pre_tokenizer"), "pretokenizers");
  const bool over_bytes = !splitters.empty() && member(*splitters.back(), "type") == "ByteLevel";
  if (type == "BPE") {
    using enum Subwords::Kind;
    return read_bpe(model, over_bytes ? byte_bpe : character_bpe, file);
  }
  if (type != "WordPiece" && type != "Unigram") refuse(file, "model.type", type);
  if (over_bytes) refuse(file, "model.type after ByteLevel", type);
  return type == "Unigram" ? read_unigram(model, file) : read_word_piece(model, file);
}

Subwords read_vocab_and_merges(const fs::path& folder) {
  const fs::path vocabulary = folder / "vocab.json";
  Subwords bpe{.vocabulary = read_vocabulary(read_json_object(vocabulary), vocabulary)};
  LineReader merges(folder / "merges.txt");
  const std::string& file = merges.name();
  for (std::string line; merges.next_line(line);) {
    if (!line.empty() && !line.starts_with("#version")) add_merge(bpe, line, file);
  }
  if (bpe.merges.empty() && bpe.vocabulary.spellings().size() > 512) {
    throw InputError("{}: the file is empty", file);
  }
  return bpe;
}

std::vector<Normalizer> read_normalizers(const Json& tokenizer, const std::string& file) {
  using enum Normalizer::Kind;
  static const std::map<std::string, Normalizer::Kind> without_options{
      {"NFC", nfc},
      {"NFD", nfd},
      {"NFKC", nfkc},
      {"NFKD", nfkd},
      {"Lowercase", lower_case},
      {"StripAccents", drop_marks}};
  std::vector<Normalizer> all;
  for (const Json* step : steps_of(member(tokenizer, "normalizer"), "normalizers")) {
    const std::string type = string_of(member(*step, "type"));
    if (const auto plain = without_options.find(type); plain != without_options.end()) {
      all.push_back({plain->second});
    } else if (type == "BertNormalizer") {
      const bool lower = flag_of(*step, "lowercase");
      const auto parts =
          bert_normalizers(flag_of(*step, "clean_text"), flag_of(*step, "handle_chinese_chars"),
                           flag_of(*step, "strip_accents", lower), lower);
      all.insert(all.end(), parts.begin(), parts.end());
    } else if (type == "Precompiled") {
      append_character_map(*step, file, all);
    } else if (type == "Replace") {
      all.push_back(read_replacement(*step, file));
    } else if (type == "Strip") {
      if (flag_of(*step, "strip_left")) all.push_back({strip_left});
      if (flag_of(*step, "strip_right")) all.push_back({strip_right});
    } else if (type == "Prepend") {
      all.push_back({prepend, "", string_of(member(*step, "prepend"))});
    } else {
      refuse(file, "normalizer", *step);
    }
  }
  return all;
}

std::vector<Normalizer> read_character_map(const Json& tokenizer, const std::string& file) {
  std::vector<Normalizer> map;
  for (const Json* step : steps_of(member(tokenizer, "normalizer"), "normalizers")) {
    if (member(*step, "type") == "Precompiled") append_character_map(*step, file, map);
  }
  return map;
}

std::vector<Splitter> read_splitters(const Json& tokenizer, const std::string& file) {
  const auto steps = steps_of(member(tokenizer, "pre_tokenizer"), "pretokenizers");
  std::vector<Splitter> all;
  for (const Json* step : steps) {
    const Json& type = member(*step, "type");
    if (type == "ByteLevel" && step == steps.back()) {
      if (flag_of(*step, "add_prefix_space")) all.push_back(Splitter::prefix_space);
      if (flag_of(*step, "use_regex", true)) all.push_back(Splitter::gpt2);
    } else if (type == "Split") {
      all.push_back(read_split(*step, file));
    } else if (type == "Metaspace") {
      append_metaspace(*step, all.empty() && member(tokenizer, "normalizer").is_null(), file, all);
    } else if (type == "Digits") {
      const bool each = flag_of(*step, "individual_digits");
      all.push_back(each ? Splitter::each_digit : Splitter::digit_runs);
    } else if (type == "WhitespaceSplit" || type == "BertPreTokenizer") {
      all.push_back(type == "WhitespaceSplit" ? Splitter::whitespace : Splitter::bert);
    } else {
      refuse(file, type == "ByteLevel" ? "pre_tokenizer before another" : "pre_tokenizer", *step);
    }
  }
  return all;
}

std::string content_of(const Json& token) {
  return string_of(token.is_object() ? member(token, "content") : token);
}

AddedToken read_added_token(const Json& token, const std::string& file) {
  const std::string content = content_of(token);
  if (content.empty()) throw InputError("{}: an added token has no content", file);
  if (flag_of(token, "single_word")) refuse(file, excerpt(content) + ": single_word", true);
  return {.content = content,
          .lstrip = flag_of(token, "lstrip"),
          .rstrip = flag_of(token, "rstrip"),
          .normalized = flag_of(token, "normalized"),
          .special = flag_of(token, "special")};
}

Json json_of(const AddedToken& token) {
  return {{"content", token.content}, {"lstrip", token.lstrip},   {"normalized", token.normalized},
          {"rstrip", token.rstrip},   {"special", token.special}, {"single_word", false}};
}

bool flag_of(const Json& object, std::string_view key, bool otherwise) {
  const Json& value = member(object, key);
  return value.is_boolean() ? value.get<bool>() : otherwise;
}

}  // namespace lockstep
