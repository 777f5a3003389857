// Byte-level BPE in the files of `tokenizers` and transformers.
#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "io/json.h"
#include "io/line_reader.h"
#include "io/model_folder.h"
#include "io/utf8.h"
#include "text/byte_level_bpe.h"

namespace lockstep {
namespace {

constexpr const char* end_of_text = "<|endoftext|>";
constexpr int64_t most_tokens = 1 << 24;

// The files spell each byte as a visible character: itself if it is one, else the next from U+0100.
constexpr auto character_of_byte = [] {
  std::array<char32_t, 256> characters{};
  char32_t next = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    characters[byte] = visible ? byte : next++;
  }
  return characters;
}();

constexpr auto byte_of_character = [] {
  std::array<int, 512> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[character_of_byte[byte]] = byte;
  return bytes;
}();

// Empty if a character stands for no byte.
std::string bytes_of(std::string_view spelling) {
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const char32_t character = next_character(spelling, at);
    if (character >= byte_of_character.size() || byte_of_character[character] < 0) return "";
    bytes += static_cast<char>(byte_of_character[character]);
  }
  return bytes;
}

bool is_true(const Json& value) { return value.is_boolean() && value.get<bool>(); }

// A token is given as a string, or as an object with its options.
std::string content_of(const Json& token) {
  const Json& content = token.is_object() ? member(token, "content") : token;
  return content.is_string() ? content.get<std::string>() : "";
}

Json optional_json(const fs::path& file) { return is_file(file) ? read_json_object(file) : Json(); }

class BpeReader {
 public:
  explicit BpeReader(const fs::path& folder)
      : folder_(folder),
        config_(optional_json(folder / "tokenizer_config.json")),
        special_(optional_json(folder / "special_tokens_map.json")) {}

  BpeDefinition read() && {
    if (is_file(folder_ / "tokenizer.json")) {
      read_tokenizer_json();
    } else {
      read_vocab_and_merges();
    }
    const std::string end = content_of(special_token("eos_token"));
    bpe_.end_token = find_id(end.empty() ? end_of_text : end);
    bpe_.save = [from = fs::absolute(folder_)](const fs::path& to) {
      copy_tokenizer_files(from, to);
    };
    return std::move(bpe_);
  }

 private:
  void read_tokenizer_json() {
    const Json json = open("tokenizer.json");
    const Json& model = member(json, "model");
    const Json& splitter = member(json, "pre_tokenizer");
    // Old files leave the model's type out.
    const Json& type = member(model, "type");
    if (type.is_null() ? !model.contains("merges") : type != "BPE") refuse("model.type", type);
    if (member(splitter, "type") != "ByteLevel") refuse("pre_tokenizer", splitter);
    if (member(splitter, "use_regex") == false) refuse("pre_tokenizer.use_regex", false);
    if (const Json& normalizer = member(json, "normalizer"); !normalizer.is_null()) {
      refuse("normalizer", normalizer);
    }
    for (const std::string option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                                     "fuse_unk", "byte_fallback"}) {
      const Json& value = member(model, option);
      const bool is_off = value.is_null() || value == false || value == 0 ||
                          (value.is_string() && content_of(value).empty());
      if (!is_off) refuse("model." + option, value);
    }
    bpe_.add_prefix_space = is_true(member(splitter, "add_prefix_space"));
    bpe_.ignore_merges = is_true(member(model, "ignore_merges"));

    read_vocabulary(member(model, "vocab"));
    for (const Json& merge : member(model, "merges")) {
      if (merge.is_array() && merge.size() == 2) {
        add_merge(content_of(merge[0]), content_of(merge[1]));
      } else {
        add_merge(content_of(merge));
      }
    }
    bpe_.unknown_token = find_id(content_of(member(model, "unk_token")));
    for (const Json& token : member(json, "added_tokens")) add_token(token);
  }

  void read_vocab_and_merges() {
    read_vocabulary(open("vocab.json"));
    LineReader merges(folder_ / "merges.txt");
    file_ = merges.name();
    for (std::string line; merges.next_line(line);) {
      if (!line.empty() && !line.starts_with("#version")) add_merge(line);
    }
    if (bpe_.merges.empty() && ids_.size() > 512) throw InputError("{}: the file is empty", file_);
    bpe_.add_prefix_space = is_true(member(config_, "add_prefix_space"));

    std::map<int64_t, Json> added;
    const Json listed = optional_json(folder_ / "added_tokens.json");
    for (auto item = listed.begin(); item != listed.end(); ++item) {
      if (item->is_number_integer()) added[item->get<int64_t>()] = item.key();
    }
    const Json& described = member(config_, "added_tokens_decoder");
    for (auto item = described.begin(); described.is_object() && item != described.end(); ++item) {
      added[std::strtoll(item.key().c_str(), nullptr, 10)] = *item;
    }
    file_ = folder_ / "tokenizer_config.json";
    for (const auto& [id, token] : added) add_token(token);
    for (const char* role : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
      if (!special_token(role).is_null()) add_token(special_token(role));
    }
    if (find_id(end_of_text)) add_token(end_of_text);
  }

  Json open(const char* name) {
    file_ = folder_ / name;
    return read_json_object(file_);
  }

  const Json& special_token(const char* role) const {
    return member(config_, role).is_null() ? member(special_, role) : member(config_, role);
  }

  [[noreturn]] void refuse(std::string_view option, const Json& value) const {
    const std::string name = content_of(value.is_object() ? member(value, "type") : value);
    throw InputError("{}: {}: {} is not implemented; only GPT-2's kind of byte-level BPE is", file_,
                     option, excerpt(name.empty() ? json_text(value) : name));
  }

  std::optional<int32_t> find_id(const std::string& spelling) const {
    const auto found = ids_.find(spelling);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  void read_vocabulary(const Json& vocabulary) {
    if (!vocabulary.is_object() || vocabulary.empty()) {
      throw InputError("{}: expected a vocabulary that maps tokens to ids", file_);
    }
    ids_.reserve(vocabulary.size());
    for (auto item = vocabulary.begin(); item != vocabulary.end(); ++item) {
      if (!item->is_number_unsigned() || item->get<uint64_t>() >= most_tokens) {
        throw InputError("{}: token {}: {} is not an id", file_, excerpt(item.key()),
                         excerpt(json_text(*item)));
      }
      const auto id = item->get<int32_t>();
      if (id >= std::ssize(bpe_.tokens)) bpe_.tokens.resize(id + 1);
      if (!bpe_.tokens[id].empty()) throw InputError("{}: two tokens have the id {}", file_, id);
      bpe_.tokens[id] = bytes_of(item.key());
      ids_[item.key()] = id;
    }
  }

  void add_merge(const std::string& pair) {
    const size_t space = pair.find(' ');
    add_merge(pair.substr(0, space), space == std::string::npos ? "" : pair.substr(space + 1));
  }

  void add_merge(const std::string& left, const std::string& right) {
    const auto id_of = [&](const std::string& spelling) {
      if (const auto id = find_id(spelling)) return *id;
      throw InputError("{}: merge {}, {}: {} is not in the vocabulary", file_,
                       bpe_.merges.size() + 1, excerpt(left + " " + right), excerpt(spelling));
    };
    bpe_.merges.push_back({id_of(left), id_of(right), id_of(left + right)});
  }

  // As in `tokenizers`, a token that the vocabulary lacks takes the next id, whatever the file
  // says.
  void add_token(const Json& token) {
    const std::string content = content_of(token);
    if (content.empty()) throw InputError("{}: an added token has no content", file_);
    if (is_true(member(token, "single_word"))) refuse(excerpt(content) + ": single_word", true);
    const auto [entry, is_new] = ids_.try_emplace(content, ids_.size());
    if (!is_new && std::ranges::count(bpe_.added, entry->second, &AddedToken::id) > 0) return;
    bpe_.added.push_back({.content = content,
                          .id = entry->second,
                          .lstrip = is_true(member(token, "lstrip")),
                          .rstrip = is_true(member(token, "rstrip")),
                          .normalized = is_true(member(token, "normalized"))});
  }

  fs::path folder_;
  Json config_;
  Json special_;
  std::string file_;  // the one being read
  std::unordered_map<std::string, int32_t> ids_;
  BpeDefinition bpe_;
};

void save_plain_bytes(const fs::path& folder) {
  Json json = parse_json_object(R"({
    "version": "1.0", "truncation": null, "padding": null, "normalizer": null,
    "added_tokens": [{"id": 256, "content": "<|endoftext|>", "special": true, "normalized": false,
                      "single_word": false, "lstrip": false, "rstrip": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
    "post_processor": null,
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
    "model": {"type": "BPE", "vocab": {"<|endoftext|>": 256}, "merges": []}})",
                                "bytes");
  for (int byte = 0; byte < 256; ++byte) {
    std::string spelling;
    append_utf8(spelling, character_of_byte[byte]);
    json["model"]["vocab"][spelling] = byte;
  }
  write_file(folder / "tokenizer.json", json_text(json, 2) + "\n");
  write_file(folder / "tokenizer_config.json", R"({
  "tokenizer_class": "GPT2Tokenizer",
  "bos_token": "<|endoftext|>",
  "eos_token": "<|endoftext|>",
  "clean_up_tokenization_spaces": false
}
)");
}

}  // namespace

BpeDefinition read_bpe_files(const fs::path& folder) { return BpeReader(folder).read(); }

BpeDefinition plain_bytes() {
  BpeDefinition bpe{.added = {{end_of_text, 256}}, .end_token = 256, .save = save_plain_bytes};
  for (int byte = 0; byte < 256; ++byte) bpe.tokens.emplace_back(1, static_cast<char>(byte));
  return bpe;
}

}  // namespace lockstep
