#pragma once

#include "files/json.h"
#include "tokenizer/pipeline.h"

// The JSON of `tokenizers`. What is not implemented is refused by name, after `file`.
namespace lockstep {

Subwords read_subwords(const Json& tokenizer, const std::string& file);
// From vocab.json and merges.txt.
Subwords read_vocab_and_merges(const fs::path& folder);
std::vector<Normalizer> read_normalizers(const Json& tokenizer, const std::string& file);
// Of the normalizers, only SentencePiece's.
std::vector<Normalizer> read_character_map(const Json& tokenizer, const std::string& file);
std::vector<Splitter> read_splitters(const Json& tokenizer, const std::string& file);

// A token is given as a string, or as an object with its options.
std::string content_of(const Json& token);
AddedToken read_added_token(const Json& token, const std::string& file);
// Without its id.
Json json_of(const AddedToken& token);

bool flag_of(const Json& object, std::string_view key, bool otherwise = false);

}  // namespace lockstep
