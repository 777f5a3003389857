#pragma once

#include <algorithm>

#include "data/corpus.h"
#include "data/records/text_formats.h"
#include "tests/files/scratch.h"

namespace lockstep {

using Strings = std::vector<std::string>;

inline std::unique_ptr<World> world;

inline const Tokenizer& byte_tokenizer() {
  static const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer("bytes");
  return *tokenizer;
}

inline int64_t next_token_targets(const Example& row) {
  if (row.tokens.empty()) return 0;
  const int64_t positions = std::ssize(row.tokens) - 1;
  if (row.labels.empty()) return positions;
  return positions - std::count(row.labels.begin() + 1, row.labels.end(), no_label);
}

inline const Columns released_columns{
    {{"target", Column::Kind::ids, "passage"}, "fusion_qa"}, {{"sentence"}}, {{"reference"}}};

// As causal_lm asks.
inline CorpusRequest request_for(const Strings& sources, int64_t max_length = 8) {
  return {.where = "data.train",
          .sources = sources,
          .tokenizer = byte_tokenizer,
          .tokenizer_name = "bytes",
          .formats = [=] { return Formats{running_text_formats(byte_tokenizer(), max_length)}; },
          .limits = {max_length, 257, 2, released_columns, next_token_targets}};
}

// With $ for the end token.
inline Strings rows_of(const Dataset& dataset) {
  Strings rows(dataset.size());
  for (int64_t i = 0; i < dataset.size(); ++i) {
    for (const int32_t id : dataset.read(i).tokens)
      rows[i] += id == 256 ? '$' : static_cast<char>(id);
    EXPECT_EQ(dataset.length(i), rows[i].size());
  }
  return rows;
}

class Data : public InScratchFolder {
 protected:
  static Dataset open(const CorpusRequest& request) {
    return Corpus(*world, request).open("run", "train");
  }
  static std::string fixture(const char* name) {
    return fs::path(LOCKSTEP_FIXTURES) / "shards" / name;
  }
};

}  // namespace lockstep
