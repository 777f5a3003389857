#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "deck/deck.h"
#include "files/files.h"

namespace lockstep {

// A Hugging Face config.json, or a file like it. A key whose value is null counts as absent. A
// getter throws an InputError for a value of the wrong type, or for an absent key without a
// fallback.
class ModelConfig {
 public:
  // `json` is an object, and `origin` names it in errors.
  ModelConfig(std::string_view json, std::string origin);
  // Of a multimodal model it gives the language model's part, and saving puts that back.
  static ModelConfig read(const fs::path& file);
  static ModelConfig load(const fs::path& folder) { return read(folder / "config.json"); }
  // `folder`/config.json, or nothing if `folder` is empty, with the deck's model.config on top.
  static ModelConfig load(const fs::path& folder, const Deck& deck);
  ModelConfig with_overrides(const Deck& deck) const;
  // As it was read, before any override or edit.
  ModelConfig stored() const;

  bool has(std::string_view key) const;
  // Whether the file or the deck says null, which for a few keys is not their default.
  bool is_null(std::string_view key) const;
  bool is_multimodal() const { return whole_ != nullptr; }
  // Those that it has, in order.
  std::vector<std::string> keys() const;
  const nlohmann::json& value(std::string_view key) const;
  int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, std::optional<bool> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // One id or a list of them; none if absent.
  std::vector<int32_t> ids(std::string_view key) const;
  // An object inside it, which is empty if absent.
  ModelConfig section(std::string_view key) const;
  // Any value, on one line; "null" if absent.
  std::string json(std::string_view key) const;
  // Whether the key is absent, or has this value.
  bool allows(std::string_view key, std::string_view json) const;
  // The start of an error about a key: "gpt2/config.json: n_head", or its place in the deck.
  std::string where(std::string_view key) const;
  // The keys that the deck set, with their places.
  const auto& deck_places() const { return deck_places_; }
  bool is_from_deck(std::string_view key) const { return deck_places_.contains(key); }

  void set(std::string_view key, nlohmann::json value);
  void set_integer(std::string_view key, int64_t value);
  void set_text(std::string_view key, std::string_view value);
  void set_json(std::string_view key, std::string_view json);
  void erase(std::string_view key);

  // With sorted keys, so that equal configs give equal text.
  std::string to_json() const;
  void save(const fs::path& folder) const;

 private:
  using Shared = std::shared_ptr<const nlohmann::json>;

  ModelConfig(Shared json, std::string origin)
      : stored_(std::move(json)), origin_(std::move(origin)) {}
  ModelConfig language_part() const;
  template <class Type>
  Type get(std::string_view key, std::optional<Type> fallback, std::string_view expected,
           bool (*is_right)(const nlohmann::json&)) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;

  Shared stored_;                                     // copies share it
  std::map<std::string, Shared, std::less<>> edits_;  // empty for an erased key
  Shared whole_;                                      // around a language model's part
  std::string origin_;
  std::map<std::string, std::string, std::less<>> deck_places_;
};

}  // namespace lockstep
