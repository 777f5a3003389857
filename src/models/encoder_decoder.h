#pragma once

#include "models/model.h"

namespace lockstep {

// What a decoder reads: a sequence for each example, end to end, in rows of Extent::queries.
struct Decoding {
  ops::Ids tokens;
  Value boundaries;
  Value row_keys;           // for dropout
  Value source_boundaries;  // the encoder's rows that each sequence sees
  Value context_order;      // when generating; see ops::AttentionOptions
};

// One stack reads the source, and another writes an answer while it looks at the first's states.
class EncoderDecoder : public Model {
 public:
  virtual Value encode(Graph& graph, const Text& text) const = 0;
  virtual Value decode(Graph& graph, Value encoded, const Decoding& answers) const = 0;

  // The decoder's first input, and an answer's last token.
  virtual int32_t start_token() const = 0;
  virtual int32_t end_token() const = 0;
};

}  // namespace lockstep
