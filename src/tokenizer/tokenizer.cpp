// A tokenizer's folder, read as transformers reads it.
#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <limits>
#include <set>

#include "core/error.h"
#include "files/utf8.h"
#include "hub/model_folder.h"
#include "tokenizer/sentencepiece_model.h"
#include "tokenizer/tokenizer_config.h"

namespace lockstep {
namespace {

class FolderReader {
 public:
  FolderReader(const fs::path& folder, bool first_edition)
      : folder_(folder), config_(folder, first_edition), class_(config_.known_class) {
    steps_.source = folder;
    steps_.first_edition = first_edition;
  }

  Pipeline read() && {
    if (is_file(folder_ / whole_file)) {
      read_whole_file();
    } else {
      read_old_files();
    }
    const size_t added_in_whole_file = steps_.added.size();
    read_added_tokens();
    read_special_tokens();
    if (steps_.first_edition) {
      steps_.subwords.most_word_bytes = std::numeric_limits<int32_t>::max();
    } else {
      steps_.single = text_template(false);
      steps_.pair = text_template(true);
    }
    if (steps_.subwords.kind == Subwords::Kind::word_piece && !steps_.subwords.unknown) {
      throw InputError("{}: WordPiece needs an unk_token that is in its vocabulary", steps_.source);
    }
    steps_.splits_special_tokens = flag("split_special_tokens");
    steps_.closes_up_punctuation =
        flag("clean_up_tokenization_spaces") &&
        (!steps_.subwords.is_bpe() ||
         flag("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"));
    steps_.chat = read_chat_files(folder_, config_.settings);
    steps_.save =
        std::bind_front(save_tokenizer, TokenizerOrigin{fs::absolute(folder_), config_.settings,
                                                        class_, class_steps_, added_in_whole_file});
    return std::move(steps_);
  }

 private:
  const Json& setting(std::string_view key) const { return member(config_.settings, key); }
  bool flag(std::string_view key) const { return flag_of(config_.settings, key); }
  bool is_class(std::string_view name) const { return class_ != nullptr && class_->name == name; }

  void take_usual_roles() {
    if (class_ != nullptr && !(steps_.first_edition && is_class("GPT2Tokenizer"))) {
      usual_roles_ = class_->roles;
    }
  }

  void take_class_steps(const Json& options, const Json& character_maps, const std::string& file) {
    if (!steps_.first_edition) steps_.subwords.ignore_merges = false;
    class_steps_ = class_->steps(options, character_maps, steps_.subwords);
    read_steps(class_steps_, file, steps_);
  }

  void read_whole_file() {
    const std::string file = folder_ / whole_file;
    whole_ = read_tokenizer_file(file);
    steps_.subwords = read_subwords(whole_, file);
    whole_.erase("model");
    // No such class could run this vocabulary, so its name is left over from another tokenizer.
    const auto splitters = steps_of(whole_, "pre_tokenizer", "pretokenizers", file);
    const bool has_bytes = std::ranges::any_of(
        splitters, [](const Json* step) { return member(*step, "type") == "ByteLevel"; });
    const bool is_usual = !steps_.subwords.has_affixes() &&
                          has_bytes == (steps_.subwords.kind == Subwords::Kind::byte_bpe);
    if (class_ != nullptr && (class_->kind != steps_.subwords.kind || !is_usual)) {
      class_ = nullptr;
    }
    take_usual_roles();
    if (flag("trust_remote_code")) class_ = nullptr;  // as in transformers 5
    if (class_ == nullptr) {
      read_steps(whole_, file, steps_);
    } else {
      Json maps = Json::array();
      for (const Json* step : steps_of(whole_, "normalizer", "normalizers", file)) {
        if (member(*step, "type") == "Precompiled") maps.push_back(*step);
      }
      const Json& splitter = member(whole_, "pre_tokenizer");
      const bool by_file = steps_.first_edition && is_class("GPT2Tokenizer") &&
                           member(splitter, "type") == "ByteLevel";
      take_class_steps(by_file ? splitter : config_.settings, maps, file);
    }
    for (const Json& token : member(whole_, "added_tokens")) {
      steps_.add(read_added_token(token, file));
    }
  }

  // The files alone tell the class only where nothing speaks of another one.
  void find_class_by_files() {
    const auto has_file = [&](const TokenizerClass& known) {
      return is_file(folder_ / known.old_file) &&
             (known.kind != Subwords::Kind::byte_bpe || is_file(folder_ / "merges.txt"));
    };
    if (class_ != nullptr && has_file(*class_)) return;
    const TokenizerClass& found = *std::ranges::find_if(tokenizer_classes(), has_file);
    if (found.old_file == "spiece.model") {
      throw InputError("{}: spiece.model needs a tokenizer_class: T5Tokenizer or XLNetTokenizer",
                       config_.file);
    }
    const bool is_named = !config_.class_name.empty();
    const std::string& type = config_.model_type;
    const bool is_foreign = class_ == nullptr && !type.empty() && type != "llama";
    if ((is_named || is_foreign) && !steps_.first_edition) {
      throw InputError(
          "{}: there is no {}, and {} cannot be read for the {} {}; if the files are a {}'s, "
          "set tokenizer_class to that",
          config_.file, whole_file, found.old_file, is_named ? "tokenizer_class" : "model_type",
          excerpt(is_named ? config_.class_name : type), found.name);
    }
    class_ = &found;
  }

  void read_old_files() {
    find_class_by_files();
    take_usual_roles();
    const fs::path file = folder_ / class_->old_file;
    Json maps = Json::array();
    if (class_->kind == Subwords::Kind::byte_bpe) {
      steps_.subwords = read_vocab_and_merges(folder_);
    } else if (class_->kind == Subwords::Kind::word_piece) {
      steps_.subwords = read_word_list(file);
      steps_.subwords.unknown = steps_.subwords.vocabulary.find(spelling_of(TokenRole::unk));
    } else {
      read_sentencepiece(file, maps);
    }
    take_class_steps(config_.settings, maps, file);
  }

  void read_sentencepiece(const fs::path& file, Json& character_maps) {
    using enum SentencePieceModel::Piece::Type;
    SentencePieceModel model = read_sentencepiece_model(file);
    auto& pieces = model.pieces;
    if (is_class("XLMRobertaTokenizer")) {  // fairseq put its own four tokens first
      pieces.erase(pieces.begin(), pieces.begin() + 3);
      pieces.insert(pieces.begin(), {{spelling_of(TokenRole::bos)},
                                     {spelling_of(TokenRole::pad)},
                                     {spelling_of(TokenRole::eos)},
                                     {spelling_of(TokenRole::unk), 0, unknown}});
      pieces.push_back({spelling_of(TokenRole::mask)});
    } else if (is_class("T5Tokenizer")) {
      const Json& extra = setting("extra_ids");
      for (int i = extra.is_number_unsigned() ? extra.get<uint16_t>() : 100; i-- > 0;) {
        pieces.push_back({fmt::format("<extra_id_{}>", i), 0, control});
      }
    }
    steps_.subwords = subwords_of(model, class_->kind, file);
    if (!model.character_map.empty())
      character_maps.push_back(character_map_step(model.character_map));
    for (const SentencePieceModel::Piece& piece : pieces) {
      const bool is_bpe = class_->kind == Subwords::Kind::character_bpe;
      if (piece.type == control || (piece.type == user_defined && is_bpe)) {
        const bool is_mask = piece.spelling == spelling_of(TokenRole::mask);
        steps_.add({.content = piece.spelling,
                    .lstrip = is_mask && is_class("XLNetTokenizer"),
                    .special = piece.type == control});
      }
    }
  }

  // Empty if it has none. A null in the config takes the class's usual token away.
  std::string spelling_of(TokenRole role) const {
    const auto index = static_cast<size_t>(role);
    const char* key = role_keys[index];
    return config_.settings.contains(key) ? content_of(setting(key))
                                          : std::string(usual_roles_[index]);
  }

  int32_t add_special(const Json& token) {
    return steps_.add_special(read_added_token(token, config_.file));
  }

  // added_tokens.json holds only spellings. Those that nothing names as special are words.
  void read_listed_tokens(std::map<int64_t, AddedToken>& added) const {
    const std::string file = folder_ / "added_tokens.json";
    std::set<std::string> special;
    for (const Json& token : config_.other_special_tokens()) special.insert(content_of(token));
    for (size_t role = 0; role < role_keys.size(); ++role) {
      special.insert(spelling_of(static_cast<TokenRole>(role)));
    }
    const Json listed = optional_json(file);
    for (auto item = listed.begin(); item != listed.end(); ++item) {
      if (!item->is_number_integer()) {
        if (steps_.first_edition) continue;
        throw InputError("{}: token {}: {} is not an id", file, excerpt(item.key()),
                         excerpt(json_text(*item)));
      }
      AddedToken token = read_added_token(item.key(), file);
      if (!steps_.first_edition) {
        if (steps_.has_added(token.content)) continue;
        token.special = special.contains(token.content);
        token.normalized = !token.special;
      }
      added[item->get<int64_t>()] = token;
    }
  }

  // Here and below in the order in which transformers adds them, which decides the ids of new ones.
  void read_added_tokens() {
    std::map<int64_t, AddedToken> added;
    const Json& described = setting("added_tokens_decoder");
    if (steps_.first_edition ? whole_.is_null() : described.is_null()) read_listed_tokens(added);
    for (auto item = described.begin(); described.is_object() && item != described.end(); ++item) {
      added[std::strtoll(item.key().c_str(), nullptr, 10)] = read_added_token(*item, config_.file);
    }
    for (const auto& [id, token] : added) steps_.add(token);
  }

  void read_special_tokens() {
    using enum TokenRole;
    for (const TokenRole role : {bos, eos, unk, sep, pad, cls, mask}) {
      const auto index = static_cast<size_t>(role);
      if (const Json& named = setting(role_keys[index]); !content_of(named).empty()) {
        steps_.roles[index] = add_special(named);
      } else if (const std::string usual = spelling_of(role); steps_.id_of(usual)) {
        steps_.roles[index] = steps_.add_special({usual});
      }
    }
    for (const Json& token : config_.other_special_tokens()) add_special(token);
    if (steps_.first_edition && whole_.is_null() && is_class("GPT2Tokenizer") &&
        steps_.id_of(end_of_text)) {
      add_special(end_of_text);
    }
    if (auto& end = steps_.roles[static_cast<size_t>(eos)]; !end) end = steps_.id_of(end_of_text);
    const std::string padding = string_of(member(member(whole_, "padding"), "pad_token"));
    if (!config_.settings.contains("pad_token") && steps_.has_added(padding)) {
      if (auto& id = steps_.roles[static_cast<size_t>(pad)]; !id) id = steps_.id_of(padding);
    }
  }

  // transformers 5 reads add_bos_token only where there is no tokenizer.json.
  TextTemplate text_template(bool for_pair) const {
    const bool class_decides = class_ != nullptr && !class_->single.empty();
    if (!class_decides && !whole_.is_null()) {
      TextTemplate pieces =
          read_text_template(whole_, for_pair, steps_.size(), folder_ / whole_file);
      const Json& inputs = setting("model_input_names");
      if (std::find(inputs.begin(), inputs.end(), "token_type_ids") != inputs.end()) return pieces;
      for (TemplatePiece& piece : pieces) piece.type = 0;
      return pieces;
    }
    std::string_view letters = for_pair ? class_->pair : class_->single;
    if (whole_.is_null() && (letters.empty() || letters == "A" || letters == "AB")) {
      letters = flag("add_bos_token") ? (for_pair ? "bAbB" : "bA") : (for_pair ? "AB" : "A");
    }
    TextTemplate pieces;
    int32_t type = 0;
    for (const char letter : letters) {
      if (letter == 'A') pieces.push_back({TemplatePiece::first_text, type});
      if (letter == 'B') pieces.push_back({TemplatePiece::second_text, type});
      if (letter == '|') ++type;
      const size_t role = std::string_view("becs").find(letter);  // as TokenRole counts
      if (role == std::string_view::npos) continue;
      if (const std::optional<int32_t> id = steps_.roles[role]) pieces.push_back({*id, type});
    }
    return pieces;
  }

  fs::path folder_;
  TokenizerConfig config_;
  const TokenizerClass* class_;  // null: tokenizer.json gives every step
  RoleSpellings usual_roles_;
  Json class_steps_;
  Json whole_;  // tokenizer.json without its model, or null
  Pipeline steps_;
};

// GPT-2's tokenizer without any merges.
Pipeline plain_bytes() {
  std::vector<std::string> spellings(257, end_of_text);
  for (int byte = 0; byte < 256; ++byte) {
    spellings[byte] = spelling_of_bytes(std::string(1, static_cast<char>(byte)));
  }
  Pipeline steps;
  steps.source = "bytes";
  steps.subwords.vocabulary = Vocabulary(std::move(spellings));
  TokenizerOrigin origin{.settings = {{"clean_up_tokenization_spaces", false}},
                         .used_class = &tokenizer_classes().front()};
  origin.class_steps = origin.used_class->steps({}, {}, steps.subwords);
  read_steps(origin.class_steps, steps.source, steps);
  for (const TokenRole role : {TokenRole::bos, TokenRole::eos}) {
    steps.roles[static_cast<size_t>(role)] = steps.add_special({end_of_text});
  }
  steps.save = std::bind_front(save_tokenizer, std::move(origin));
  return steps;
}

}  // namespace

std::string find_tokenizer(const std::string& name, const std::string& where,
                           const std::string& revision) {
  return name == "bytes" ? name : find_model(name, ModelParts::tokenizer, where, revision).string();
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& source, bool first_edition) {
  if (source == "bytes") return make_tokenizer(plain_bytes());
  if (!has_tokenizer(source)) {
    throw InputError(
        "{}: has no tokenizer: no tokenizer.json, vocab.json with merges.txt, vocab.txt or "
        "SentencePiece model",
        source);
  }
  return make_tokenizer(FolderReader(source, first_edition).read());
}

}  // namespace lockstep
