#pragma once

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

// As causal_lm asks.
inline CorpusRequest request_for(const Strings& sources, int64_t max_length = 8) {
  return {.where = "data.train",
          .sources = sources,
          .tokenizer = byte_tokenizer,
          .tokenizer_name = "bytes",
          .formats = [=] { return Formats{running_text_formats(byte_tokenizer(), max_length)}; },
          .limits = {max_length, 257, 2}};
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
