#include "tokenizer/tokenizer_class.h"

namespace lockstep {
namespace {

using Step = Normalizer::Kind;

void gpt2_steps(Pipeline& steps, const Json& config) {
  steps.normalizers.clear();
  if (flag_of(config, "add_prefix_space", false)) steps.splitters = {Splitter::prefix_space};
  steps.splitters.push_back(Splitter::gpt2);
}

void qwen2_steps(Pipeline& steps, const Json& config) {
  steps.normalizers = {{Step::nfc}};
  steps.splitters = {Splitter::qwen2};
  if (flag_of(config, "add_prefix_space", false)) steps.splitters.push_back(Splitter::prefix_space);
  steps.subwords.ignore_merges = false;
}

void llama2_steps(Pipeline& steps, const Json& config) {
  steps.normalizers.clear();
  steps.splitters = {Splitter::mark_spaces};
  if (flag_of(config, "add_prefix_space", true)) {
    steps.splitters.push_back(flag_of(config, "legacy", false) ? Splitter::mark_each
                                                               : Splitter::mark_first);
  }
  steps.subwords.byte_fallback = steps.subwords.fuse_unknown = true;
  steps.subwords.unknown.reset();
}

void bert_steps(Pipeline& steps, const Json& config) {
  const bool lower_case = flag_of(config, "do_lower_case", true);
  steps.normalizers = bert_normalizers(true, flag_of(config, "tokenize_chinese_chars", true),
                                       flag_of(config, "strip_accents", lower_case), lower_case);
  steps.splitters = {Splitter::bert};
}

void t5_steps(Pipeline& steps, const Json& /*config*/) {
  steps.splitters = {Splitter::whitespace, Splitter::mark_spaces, Splitter::mark_each,
                     Splitter::at_marks};
  steps.subwords.byte_fallback = false;
}

void xlm_roberta_steps(Pipeline& steps, const Json& config) {
  t5_steps(steps, config);
  if (!flag_of(config, "add_prefix_space", true)) std::erase(steps.splitters, Splitter::mark_each);
}

void xlnet_steps(Pipeline& steps, const Json& config) {
  t5_steps(steps, config);
  std::vector<Normalizer> first{
      {Step::replace, "``", "\""}, {Step::replace, "''", "\""}, {Step::nfkd}, {Step::drop_marks}};
  if (flag_of(config, "do_lower_case", false)) first.push_back({Step::lower_case});
  steps.normalizers.insert(steps.normalizers.begin(), first.begin(), first.end());
}

}  // namespace

std::span<const TokenizerClass> tokenizer_classes() {
  using enum Subwords::Kind;
  constexpr decltype(TokenizerClass::roles) roberta{"<s>",   "</s>",   "<s>",  "</s>",
                                                    "<pad>", "<mask>", "<unk>"};
  // clang-format off
  static const std::vector<TokenizerClass> classes{
      {"GPT2Tokenizer", {"gpt2"}, byte_bpe, "vocab.json", {}, gpt2_steps},
      {"RobertaTokenizer", {"roberta"}, byte_bpe, "vocab.json", roberta, gpt2_steps},
      {"Qwen2Tokenizer", {"qwen2", "qwen3"}, byte_bpe, "vocab.json",
       {"", end_of_text, "", "", end_of_text, "", end_of_text}, qwen2_steps},
      {"LlamaTokenizer", {}, character_bpe, "tokenizer.model",
       {"<s>", "</s>", "", "", "", "", "<unk>"}, llama2_steps},
      {"BertTokenizer", {"bert", "distilbert"}, word_piece, "vocab.txt",
       {"", "", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "[UNK]"}, bert_steps},
      {"XLMRobertaTokenizer", {"xlm-roberta"}, unigram, "sentencepiece.bpe.model", roberta,
       xlm_roberta_steps},
      {"T5Tokenizer", {"t5"}, unigram, "spiece.model",
       {"", "</s>", "", "", "<pad>", "", "<unk>"}, t5_steps},
      {"XLNetTokenizer", {"xlnet"}, unigram, "spiece.model",
       {"<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<unk>"}, xlnet_steps}};
  // clang-format on
  return classes;
}

}  // namespace lockstep
