#include "tokenizer/sentencepiece_model.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "files/utf8.h"
#include "tokenizer/character_map.h"

namespace lockstep {
namespace {

// The fields of one protocol buffer, in turn. SentencePiece's library keeps its own to itself.
class ProtoFields {
 public:
  ProtoFields(std::string_view message, const fs::path& file) : rest_(message), file_(file) {}

  bool next() {
    if (rest_.empty()) return false;
    const uint64_t key = varint();
    number = key >> 3;
    const uint64_t wire_type = key & 7;
    if (wire_type > 2 && wire_type != 5) fail("a field has an unknown type");
    integer = wire_type == 0 ? varint() : 0;
    bytes = take(wire_type == 0 ? 0 : wire_type == 1 ? 8 : wire_type == 5 ? 4 : varint());
    return true;
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("{}: not a SentencePiece model: {}", file_.string(), cause);
  }

  uint64_t number = 0;
  uint64_t integer = 0;
  std::string_view bytes;

 private:
  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail("it ends inside a field");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    fail("a number is too long");
  }

  std::string_view rest_;
  const fs::path& file_;
};

SentencePieceModel::Piece read_piece(ProtoFields field) {
  SentencePieceModel::Piece piece;
  while (field.next()) {
    if (field.number == 1) piece.spelling = field.bytes;
    if (field.number == 2 && field.bytes.size() == sizeof piece.score) {
      std::memcpy(&piece.score, field.bytes.data(), sizeof piece.score);
    }
    if (field.number == 3) piece.type = static_cast<SentencePieceModel::Piece::Type>(field.integer);
  }
  if (piece.spelling.empty() || valid_utf8_length(piece.spelling) < piece.spelling.size() ||
      !std::isfinite(piece.score)) {
    field.fail("the piece " + excerpt(piece.spelling) + " is damaged");
  }
  return piece;
}

// The model lists no merges: any two tokens that spell a third merge, in the order of its id.
std::vector<Merges::Rule> implied_merges(const Vocabulary& vocabulary) {
  std::vector<Merges::Rule> merges;
  for (int32_t id = 0; id < std::ssize(vocabulary.spellings()); ++id) {
    const std::string_view whole = vocabulary.spellings()[id];
    vocabulary.for_each_prefix(Vocabulary::root, whole, [&](int32_t left, size_t length) {
      if (auto right = vocabulary.find(whole.substr(length))) merges.push_back({left, *right, id});
    });
  }
  return merges;
}

}  // namespace

SentencePieceModel read_sentencepiece_model(const fs::path& file) {
  const std::string bytes = read_file(file, 1 << 26);
  SentencePieceModel model;
  ProtoFields field(bytes, file);
  while (field.next()) {
    if (field.number == 1) model.pieces.push_back(read_piece({field.bytes, file}));
    for (ProtoFields normalizer(field.bytes, file); field.number == 3 && normalizer.next();) {
      if (normalizer.number == 2) model.character_map = normalizer.bytes;
    }
  }
  if (model.pieces.size() < 3) field.fail("it has too few pieces");
  if (!model.character_map.empty() && !CharacterMap::is_valid(model.character_map)) {
    field.fail("its character map is damaged");
  }
  return model;
}

Subwords subwords_of(const SentencePieceModel& model, Subwords::Kind kind) {
  Subwords subwords{.kind = kind};
  std::vector<std::string> spellings;
  for (const SentencePieceModel::Piece& piece : model.pieces) {
    if (piece.type == SentencePieceModel::Piece::Type::unknown) subwords.unknown = spellings.size();
    if (kind == Subwords::Kind::unigram) subwords.scores.push_back(piece.score);
    spellings.push_back(piece.spelling);
  }
  subwords.vocabulary = Vocabulary(std::move(spellings));
  if (kind != Subwords::Kind::unigram) subwords.merges = implied_merges(subwords.vocabulary);
  return subwords;
}

}  // namespace lockstep
