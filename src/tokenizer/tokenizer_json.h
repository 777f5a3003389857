#pragma once

#include "files/json.h"
#include "tokenizer/pipeline.h"

// The JSON of `tokenizers`. What is not implemented is refused by name, after `file`.
namespace lockstep {

constexpr const char* whole_file = "tokenizer.json";
constexpr const char* config_file = "tokenizer_config.json";

// Any JSON file of a tokenizer, within the limits on its size.
Json read_tokenizer_file(const fs::path& file);

Subwords read_subwords(const Json& tokenizer, const std::string& file);
// From vocab.json and merges.txt.
Subwords read_vocab_and_merges(const fs::path& folder);
// From vocab.txt.
Subwords read_word_list(const fs::path& file);
// Of the kinds that a TokenizerClass has.
Json json_of(const Subwords& subwords);

// The normalizers, the splitters and the decoder, for the subwords that `steps` has.
void read_steps(const Json& tokenizer, const std::string& file, Pipeline& steps);
// Of post_processor. Its ids must be below `tokens`.
TextTemplate read_text_template(const Json& tokenizer, bool for_pair, int32_t tokens,
                                const std::string& file);
// The normalizer that holds SentencePiece's character map.
Json character_map_step(std::string_view map);
// A part such as "normalizer" as a list. A Sequence holds its own under the name `sequence`.
std::vector<const Json*> steps_of(const Json& tokenizer, const char* part, const char* sequence,
                                  const std::string& file);

// A token is given as a string, or as an object with its options.
std::string content_of(const Json& token);
AddedToken read_added_token(const Json& token, const std::string& file);
// Without its id.
Json json_of(const AddedToken& token);

[[noreturn]] void refuse_option(const std::string& file, std::string_view option,
                                const Json& value);
// Empty if it is no string.
std::string string_of(const Json& value);
bool flag_of(const Json& object, std::string_view key, bool otherwise = false);

}  // namespace lockstep
