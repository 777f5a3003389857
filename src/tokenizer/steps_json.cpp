// The steps of tokenizer.json before and after its `model`.
#include <algorithm>

#include "core/error.h"
#include "files/utf8.h"
#include "tokenizer/character_map.h"
#include "tokenizer/tokenizer_json.h"

namespace lockstep {
namespace {

constexpr std::string_view base64_digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// Empty if it is not base 64.
std::string from_base64(std::string_view text) {
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = base64_digits.find(digit);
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

Regex read_pattern(const Json& step, const std::string& where) {
  const Json& pattern = member(step, "pattern");
  const bool is_literal = member(pattern, "String").is_string();
  const Json& text = member(pattern, is_literal ? "String" : "Regex");
  if (!text.is_string()) throw InputError("{}: expected a pattern with a String or a Regex", where);
  return {string_of(text), is_literal, where};
}

Normalizer read_replacement(const Json& step, const std::string& where) {
  using enum Normalizer::Kind;
  const Regex regex = read_pattern(step, where + ": Replace");
  const std::string content = string_of(member(step, "content"));
  // These two are much faster, but do not watch the text's growth as they go.
  if (content.size() <= 32 * regex.pattern().size() && !regex.pattern().empty()) {
    if (regex.is_literal()) return {replace, regex.pattern(), content};
    if (regex.pattern() == " {2,}") return {squeeze_spaces, "", content};
  }
  return {replace_regex, regex.pattern(), content, regex};
}

void append_bert_normalizers(const Json& step, std::vector<Normalizer>& to) {
  using enum Normalizer::Kind;
  const bool lower = flag_of(step, "lowercase");
  if (flag_of(step, "clean_text")) to.push_back({clean});
  if (flag_of(step, "handle_chinese_chars")) to.push_back({pad_ideographs});
  if (flag_of(step, "strip_accents", lower)) to.insert(to.end(), {{nfd}, {drop_nonspacing}});
  if (lower) to.push_back({lower_case});
}

Splitter::Behavior read_behavior(const Json& step, const std::string& file) {
  constexpr std::array<std::string_view, 5> names{"Isolated", "Removed", "MergedWithPrevious",
                                                  "MergedWithNext", "Contiguous"};
  const Json& behavior = member(step, "behavior");
  const auto* found =
      std::ranges::find(names, behavior.is_null() ? "Isolated" : string_of(behavior));
  if (found == names.end()) refuse_option(file, "pre_tokenizer: behavior", behavior);
  return static_cast<Splitter::Behavior>(found - names.begin());
}

Splitter read_split(const Json& step, const std::string& file) {
  using Kind = Splitter::Kind;
  const Splitter::Behavior behavior = read_behavior(step, file);
  const bool invert = flag_of(step, "invert");
  // These patterns match all of any text, so to keep only their matches is to isolate them.
  if (behavior == (invert ? Splitter::Behavior::removed : Splitter::Behavior::isolated)) {
    const std::string pattern = string_of(member(member(step, "pattern"), "Regex"));
    if (pattern == llama3_pattern) return {Kind::llama3};
    if (pattern == qwen2_pattern) return {Kind::qwen2};
    if (pattern == gpt2_pattern) return {Kind::gpt2};
  }
  return {.kind = Kind::pattern,
          .behavior = behavior,
          .invert = invert,
          .regex = read_pattern(step, file + ": pre_tokenizer: Split")};
}

std::string read_character(const Json& step, const char* key, const std::string& file) {
  std::string text = string_of(member(step, key));
  if (std::ssize(text) - std::ranges::count_if(text, continues_character) != 1) {
    throw InputError("{}: pre_tokenizer: {}: expected one character, but found {}", file, key,
                     excerpt(text));
  }
  return text;
}

// Whether the first word, and no other, starts where the text did before these steps.
bool keeps_start(const Pipeline& steps) {
  using enum Normalizer::Kind;
  const auto moves_start = [](const Normalizer& step) {
    return step.kind != prepend && (step.kind < lower_case || step.kind > nfkd);
  };
  if (steps.splitters.empty()) return std::ranges::none_of(steps.normalizers, moves_start);
  return steps.normalizers.empty() &&
         std::ranges::none_of(steps.splitters, [](const Splitter& step) {
           return step.drops_text() ||
                  (step.kind >= Splitter::Kind::prefix_space &&
                   step.kind <= Splitter::Kind::at_marks) ||
                  step.kind == Splitter::Kind::spell_bytes;
         });
}

void append_metaspace(const Json& step, const std::string& file, Pipeline& steps) {
  using enum Splitter::Kind;
  const std::string mark = read_character(step, "replacement", file);
  std::string scheme = string_of(member(step, "prepend_scheme"));
  if (scheme.empty()) scheme = flag_of(step, "add_prefix_space", true) ? "always" : "never";
  if (scheme != "always" && scheme != "never" && (scheme != "first" || !keeps_start(steps))) {
    refuse_option(file, "pre_tokenizer: Metaspace after these steps: prepend_scheme", scheme);
  }
  steps.splitters.push_back({mark_spaces, mark});
  if (scheme != "never")
    steps.splitters.push_back({scheme == "first" ? mark_first : mark_each, mark});
  if (flag_of(step, "split", true)) steps.splitters.push_back({at_marks, mark});
}

void append_splitters(const Json& step, const std::string& file, Pipeline& steps) {
  using Kind = Splitter::Kind;
  static const std::map<std::string, Kind> without_options{{"Whitespace", Kind::words},
                                                           {"WhitespaceSplit", Kind::whitespace},
                                                           {"BertPreTokenizer", Kind::bert}};
  std::vector<Splitter>& all = steps.splitters;
  const std::string type = string_of(member(step, "type"));
  if (const auto plain = without_options.find(type); plain != without_options.end()) {
    all.push_back({plain->second});
  } else if (type == "ByteLevel") {
    if (steps.has_splitter(Kind::spell_bytes)) refuse_option(file, "a second pre_tokenizer", step);
    if (flag_of(step, "add_prefix_space")) all.push_back({Kind::prefix_space});
    if (flag_of(step, "use_regex", true)) all.push_back({Kind::gpt2});
    all.push_back({Kind::spell_bytes});
  } else if (type == "Split") {
    all.push_back(read_split(step, file));
  } else if (type == "Punctuation") {
    all.push_back({.kind = Kind::punctuation, .behavior = read_behavior(step, file)});
  } else if (type == "CharDelimiterSplit") {
    all.push_back({.kind = Kind::pattern,
                   .behavior = Splitter::Behavior::removed,
                   .regex = Regex(read_character(step, "delimiter", file), true, file)});
  } else if (type == "FixedLength") {
    const Json& length = member(step, "length");
    if (!length.is_number_unsigned() || length == 0)
      refuse_option(file, "FixedLength: length", length);
    all.push_back(
        {.kind = Kind::pattern,
         .regex = Regex("(?m).{1," + json_text(length) + "}", false, file + ": FixedLength")});
  } else if (type == "Metaspace") {
    append_metaspace(step, file, steps);
  } else if (type == "Digits") {
    all.push_back({flag_of(step, "individual_digits") ? Kind::each_digit : Kind::digit_runs});
  } else {
    refuse_option(file, "pre_tokenizer", step);
  }
}

std::vector<Normalizer> read_normalizers(const Json& tokenizer, const std::string& file) {
  using enum Normalizer::Kind;
  static const std::map<std::string, Normalizer::Kind> without_options{{"NFC", nfc},
                                                                       {"NFD", nfd},
                                                                       {"NFKC", nfkc},
                                                                       {"NFKD", nfkd},
                                                                       {"Lowercase", lower_case},
                                                                       {"StripAccents", drop_marks},
                                                                       {"Nmt", nmt},
                                                                       {"ByteLevel", spell_bytes}};
  std::vector<Normalizer> all;
  for (const Json* step : steps_of(tokenizer, "normalizer", "normalizers", file)) {
    const std::string type = string_of(member(*step, "type"));
    if (const auto plain = without_options.find(type); plain != without_options.end()) {
      all.push_back({plain->second});
    } else if (type == "BertNormalizer") {
      append_bert_normalizers(*step, all);
    } else if (type == "Precompiled") {
      append_character_map(*step, file, all);
    } else if (type == "Replace") {
      all.push_back(read_replacement(*step, file + ": normalizer"));
    } else if (type == "Strip") {
      if (flag_of(*step, "strip_left")) all.push_back({strip_left});
      if (flag_of(*step, "strip_right")) all.push_back({strip_right});
    } else if (type == "Prepend") {
      all.push_back({prepend, "", string_of(member(*step, "prepend"))});
      Vocabulary::check_sought(all.back().content, file);
    } else {
      refuse_option(file, "normalizer", *step);
    }
  }
  return all;
}

DecoderOptions read_decoder(const Json& tokenizer, bool first_edition, const std::string& file) {
  constexpr std::array<std::string_view, 7> implied{
      "ByteLevel", "ByteFallback", "BPEDecoder", "Fuse", "Metaspace", "Strip", "WordPiece"};
  const auto steps = steps_of(tokenizer, "decoder", "decoders", file);
  DecoderOptions options{.joins_with_spaces = steps.empty()};
  for (const Json* step : steps) {
    const std::string type = string_of(member(*step, "type"));
    options.joins_with_spaces |= type == "WordPiece";
    if (type == "Replace") {
      options.replacements.push_back(read_replacement(*step, file + ": decoder"));
    } else if (std::ranges::count(implied, type) == 0 && !first_edition) {
      refuse_option(file, "decoder", *step);
    }
  }
  return options;
}

// What one post-processor makes of a text or a pair. An id is checked by `token`.
template <class Token>
TextTemplate template_of(const Json& step, bool for_pair, const Token& token,
                         const std::string& file) {
  constexpr int32_t second = TemplatePiece::second_text;
  const Json& type = member(step, "type");
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    const auto id_of = [&](const char* role) {
      const Json& named = member(step, role);
      return token(named.is_array() && named.size() == 2 ? named[1] : named);
    };
    const int32_t cls = id_of("cls"), sep = id_of("sep");
    if (!for_pair) return {{cls}, {}, {sep}};
    if (type == "BertProcessing") return {{cls}, {}, {sep}, {second, 1}, {sep, 1}};
    return {{cls}, {}, {sep}, {sep}, {second}, {sep}};
  }
  if (type != "TemplateProcessing") refuse_option(file, "post_processor", step);
  TextTemplate pieces;
  for (const Json& piece : member(step, for_pair ? "pair" : "single")) {
    const Json& own = member(piece, piece.contains("Sequence") ? "Sequence" : "SpecialToken");
    const std::string name = string_of(member(own, "id"));
    const int32_t type_id = member(own, "type_id") == 1 ? 1 : 0;
    if (piece.contains("Sequence")) {
      pieces.push_back({name == "B" ? second : TemplatePiece::first_text, type_id});
      continue;
    }
    const Json& ids = member(member(member(step, "special_tokens"), name), "ids");
    if (!ids.is_array() || pieces.size() + ids.size() > 64) {
      throw InputError("{}: post_processor: expected a few ids for {}", file, excerpt(name));
    }
    for (const Json& id : ids) pieces.push_back({token(id), type_id});
  }
  return pieces;
}

}  // namespace

void read_steps(const Json& tokenizer, const std::string& file, Pipeline& steps) {
  steps.normalizers = read_normalizers(tokenizer, file);
  for (const Json* step : steps_of(tokenizer, "pre_tokenizer", "pretokenizers", file)) {
    append_splitters(*step, file, steps);
  }
  if (steps.subwords.kind == Subwords::Kind::byte_bpe) steps.splitters.pop_back();  // spell_bytes
  steps.decoder = read_decoder(tokenizer, steps.first_edition, file);
}

TextTemplate read_text_template(const Json& tokenizer, bool for_pair, int32_t tokens,
                                const std::string& file) {
  const auto token = [&](const Json& id) {
    if (id.is_number_unsigned() && id < tokens) return id.get<int32_t>();
    throw InputError("{}: post_processor: {} is not the id of a token", file,
                     excerpt(json_text(id)));
  };
  TextTemplate pieces = for_pair ? Pipeline().pair : Pipeline().single;
  bool is_first = true;
  for (const Json* step : steps_of(tokenizer, "post_processor", "processors", file)) {
    if (member(*step, "type") == "ByteLevel") continue;
    // A later one wraps what the first has made, as one text.
    TextTemplate outer = template_of(*step, for_pair && is_first, token, file);
    const auto text = std::ranges::find(outer, TemplatePiece::first_text, &TemplatePiece::id);
    if (text == outer.end()) continue;
    if (!std::exchange(is_first, false))
      outer.insert(outer.erase(text), pieces.begin(), pieces.end());
    pieces = std::move(outer);
  }
  return pieces;
}

Json character_map_step(std::string_view map) {
  std::string text;
  uint32_t bits = 0;
  int count = 0;
  for (const uint8_t byte : map) {
    bits = bits << 8 | byte;
    for (count += 8; count >= 6;) text += base64_digits[bits >> (count -= 6) & 63];
  }
  if (count > 0) text += base64_digits[bits << (6 - count) & 63];
  text.resize((text.size() + 3) / 4 * 4, '=');
  return {{"type", "Precompiled"}, {"precompiled_charsmap", text}};
}

}  // namespace lockstep
