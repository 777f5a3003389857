#pragma once

#include "data/records/format.h"
#include "tokenizer/tokenizer.h"

// Documents whose sentences are to be scored, from their files to examples.
namespace lockstep {

// Those to choose from. Only ROUGE reads them, and `inspect` shows them as tokens already.
inline constexpr Column sentence_column{.name = "sentence", .inspected = false};

struct Document {
  std::vector<std::string> sentences;
  std::vector<int> labels;              // 0 or 1 for each sentence
  std::vector<std::string> references;  // summaries, with a sentence on each line
};

// BertSum's (Liu, 2019): [CLS] sentence [SEP] for each, with alternating types and the label at its
// [CLS].
struct DocumentLayout {
  const Tokenizer& tokenizer;
  int32_t opening = 0;
  int32_t closing = 0;
  int64_t max_length = 0;
  bool alternates_types = true;
  int summary_sentences = 0;  // for labels that are derived from a summary

  // Returns whether it had to be cut.
  bool lay_out(Document document, Example& example) const;
  std::vector<Format> formats() const;
};

// Those of a record of any of the formats, or of a plain text.
std::vector<std::string> sentences_of(const Record& record);
std::vector<std::string> sentences_between(std::string_view text, std::string_view separator);

}  // namespace lockstep
