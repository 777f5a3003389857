#pragma once

#include "models/model.h"

namespace lockstep {

namespace extents {
inline constexpr Extent answer_tokens{"answer_tokens"};
inline constexpr Extent longest_answer{"longest_answer", Extent::Kind::bound};
// When generating, an example has a sequence for each of its beams.
inline constexpr Extent beam_boundaries{"beam_boundaries", Extent::Kind::offsets};
inline constexpr Extent most_readers{"most_readers", Extent::Kind::bound};
// A source is all the encoder's sequences that one answer sees.
inline constexpr Extent source_boundaries{"source_boundaries", Extent::Kind::offsets};
inline constexpr Extent longest_source{"longest_source", Extent::Kind::bound};
// The encoder's tokens, though only the first generating run feeds them.
inline constexpr Extent memory{"memory", Extent::Kind::cache};
}  // namespace extents

// What a decoder reads.
struct Decoding {
  ops::Ids tokens;
  Value boundaries;
  Value readers;            // the boundaries of the rows that see one source
  Value source_boundaries;  // among the encoder's rows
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
