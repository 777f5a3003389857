#include "tokenizer/tokenizer_class.h"

namespace lockstep {
namespace {

Json plain_step(const char* type) { return {{"type", type}}; }

Json step_sequence(const char* name, Json steps) {
  return {{"type", "Sequence"}, {name, std::move(steps)}};
}

Json replace_step(std::string_view pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{"String", pattern}}}, {"content", content}};
}

Json byte_level_step(const Json& config, bool use_regex) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", flag_of(config, "add_prefix_space")},
          {"trim_offsets", true},
          {"use_regex", use_regex}};
}

Json metaspace_step(const char* scheme, bool split) {
  return {{"type", "Metaspace"},
          {"replacement", word_mark},
          {"prepend_scheme", scheme},
          {"split", split}};
}

Json class_steps(Json normalizer, Json pre_tokenizer, Json decoder) {
  return {{"normalizer", std::move(normalizer)},
          {"pre_tokenizer", std::move(pre_tokenizer)},
          {"decoder", std::move(decoder)}};
}

Json gpt2_steps(const Json& config, const Json& /*maps*/, Subwords& /*subwords*/) {
  return class_steps({}, byte_level_step(config, true), byte_level_step({}, true));
}

Json neox_steps(const Json& config, const Json& /*maps*/, Subwords& /*subwords*/) {
  return class_steps(plain_step("NFC"), byte_level_step(config, true), byte_level_step({}, true));
}

// Qwen3.5 keeps marks with their letters.
constexpr std::string_view qwen3_5_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

template <const std::string_view& pattern>
Json qwen_steps(const Json& config, const Json& /*maps*/, Subwords& subwords) {
  subwords.ignore_merges = false;
  const Json split{{"type", "Split"},
                   {"pattern", {{"Regex", pattern}}},
                   {"behavior", "Isolated"},
                   {"invert", false}};
  return class_steps(
      plain_step("NFC"),
      step_sequence("pretokenizers", Json::array({split, byte_level_step(config, false)})),
      byte_level_step({}, true));
}

Json llama2_steps(const Json& config, const Json& /*maps*/, Subwords& subwords) {
  subwords.byte_fallback = subwords.fuse_unknown = true;
  subwords.unknown.reset();
  const char* scheme = "never";
  Json decoders =
      Json::array({replace_step(word_mark, " "), plain_step("ByteFallback"), plain_step("Fuse")});
  if (flag_of(config, "add_prefix_space", true)) {
    scheme = flag_of(config, "legacy") ? "always" : "first";
    decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return class_steps({}, metaspace_step(scheme, false), step_sequence("decoders", decoders));
}

// It also splits at spaces, but none is left by then.
Json gemma_steps(const Json& /*config*/, const Json& /*maps*/, Subwords& subwords) {
  subwords.byte_fallback = subwords.fuse_unknown = true;
  subwords.ignore_merges = false;
  const Json decoders =
      Json::array({replace_step(word_mark, " "), plain_step("ByteFallback"), plain_step("Fuse")});
  return class_steps(replace_step(" ", std::string(word_mark).c_str()), {},
                     step_sequence("decoders", decoders));
}

Json bert_steps(const Json& config, const Json& /*maps*/, Subwords& /*subwords*/) {
  const bool lower_case = flag_of(config, "do_lower_case", true);
  return class_steps({{"type", "BertNormalizer"},
                      {"clean_text", true},
                      {"handle_chinese_chars", flag_of(config, "tokenize_chinese_chars", true)},
                      {"strip_accents", flag_of(config, "strip_accents", lower_case)},
                      {"lowercase", lower_case}},
                     plain_step("BertPreTokenizer"),
                     {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}});
}

Json unigram_steps(const Json& normalizers, const char* scheme, Subwords& subwords) {
  subwords.byte_fallback = false;
  const Json marks = metaspace_step(scheme, true);
  return class_steps(
      step_sequence("normalizers", normalizers),
      step_sequence("pretokenizers", Json::array({plain_step("WhitespaceSplit"), marks})), marks);
}

Json t5_steps(const Json& /*config*/, const Json& maps, Subwords& subwords) {
  return unigram_steps(maps, "always", subwords);
}

Json xlm_roberta_steps(const Json& config, const Json& maps, Subwords& subwords) {
  return unigram_steps(maps, flag_of(config, "add_prefix_space", true) ? "always" : "never",
                       subwords);
}

Json xlnet_steps(const Json& config, const Json& maps, Subwords& subwords) {
  Json normalizers = Json::array({replace_step("``", "\""), replace_step("''", "\""),
                                  plain_step("NFKD"), plain_step("StripAccents")});
  if (flag_of(config, "do_lower_case")) normalizers.push_back(plain_step("Lowercase"));
  normalizers.insert(normalizers.end(), maps.begin(), maps.end());
  return unigram_steps(normalizers, "always", subwords);
}

}  // namespace

std::string_view class_imposed_by(std::string_view model_type) {
  if (model_type == "qwen3_5") return "Qwen3_5Tokenizer";
  constexpr std::array plain{"mistral", "mixtral", "modernbert", "phi3"};
  return std::ranges::count(plain, model_type) > 0 ? plain_class : "";
}

std::span<const TokenizerClass> tokenizer_classes() {
  using enum Subwords::Kind;
  constexpr const char* end = end_of_text;
  constexpr RoleSpellings roberta{"<s>", "</s>", "<s>", "</s>", "<pad>", "<mask>", "<unk>"};
  // clang-format off
  static const std::vector<TokenizerClass> classes{
      {"GPT2Tokenizer", {"gpt2"}, {"gpt_neo", "gptj", "opt"}, byte_bpe, "vocab.json",
       {end, end, "", "", "", "", end}, gpt2_steps},
      {"RobertaTokenizer", {"roberta"},
       {"bart", "longformer", "BartTokenizer", "LongformerTokenizer"}, byte_bpe, "vocab.json",
       roberta, gpt2_steps, "cAs", "cAssBs"},
      {"GPTNeoXTokenizer", {}, {"gpt_neox"}, byte_bpe, "vocab.json",
       {end, end, "", "", "<|padding|>", "", end}, neox_steps, "A", "AB"},
      {"Qwen2Tokenizer", {"qwen2", "qwen3"}, {"qwen2_moe", "qwen3_moe"}, byte_bpe, "vocab.json",
       {"", end, "", "", end, "", end}, qwen_steps<qwen2_pattern>},
      {"Qwen3_5Tokenizer", {}, {"qwen3_5", "qwen3_5_text"}, byte_bpe, "vocab.json",
       {"", end, "", "", end, "", end}, qwen_steps<qwen3_5_pattern>},
      {"LlamaTokenizer", {}, {}, character_bpe, "tokenizer.model",
       {"<s>", "</s>", "", "", "", "", "<unk>"}, llama2_steps},
      {"GemmaTokenizer", {}, {"gemma3", "gemma3_text"}, character_bpe, "tokenizer.model",
       {"<bos>", "<eos>", "", "", "<pad>", "<mask>", "<unk>"}, gemma_steps},
{"BertTokenizer", {"bert", "distilbert"},
       {"electra", "ConvBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer",
        "SqueezeBertTokenizer"}, word_piece, "vocab.txt",
       {"", "", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "[UNK]"}, bert_steps, "cAs", "cAs|Bs"},
      {"XLMRobertaTokenizer", {"xlm-roberta"}, {}, unigram, "sentencepiece.bpe.model", roberta,
       xlm_roberta_steps, "bAe", "bAeeBe"},
      {"T5Tokenizer", {"t5"}, {"mt5", "MT5Tokenizer"}, unigram, "spiece.model",
       {"", "</s>", "", "", "<pad>", "", "<unk>"}, t5_steps, "Ae", "AeBe"},
      {"XLNetTokenizer", {"xlnet"}, {}, unigram, "spiece.model",
       {"<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<unk>"}, xlnet_steps, "As||c", "As|Bs|c"}};
  // clang-format on
  return classes;
}

}  // namespace lockstep
