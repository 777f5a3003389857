#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "deck/deck.h"
#include "files/files.h"

namespace lockstep {

// A Hugging Face config.json. A key whose value is null counts as absent. A getter throws an
// InputError for a value of the wrong type, or for an absent key without a fallback.
class ModelConfig {
 public:
  // `json` is an object, and `origin` names it in errors.
  ModelConfig(std::string_view json, std::string origin);
  // `folder`/config.json, or nothing if `folder` is empty, with the deck's model.config on top.
  static ModelConfig load(const fs::path& folder, const Deck& deck);
  static ModelConfig load(const fs::path& folder);

  bool has(std::string_view key) const;
  int64_t integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, std::optional<bool> fallback = {}) const;
  std::string text(std::string_view key, std::optional<std::string> fallback = {}) const;
  // An object inside it, which is empty if absent.
  ModelConfig section(std::string_view key) const;
  bool empty() const;
  // Any value, on one line; "null" if absent.
  std::string json(std::string_view key) const;
  // The start of an error about a key: "gpt2/config.json: n_head", or its place in the deck.
  std::string where(std::string_view key) const;
  // The keys that the deck set, with their places, for a model to refuse those it does not know.
  const auto& deck_places() const { return deck_places_; }

  void set_integer(std::string_view key, int64_t value);
  void set_text(std::string_view key, std::string_view value);
  void set_json(std::string_view key, std::string_view json);
  void erase(std::string_view key);

  // With sorted keys, so that equal configs give equal text.
  std::string to_json() const;
  void save(const fs::path& folder) const;

 private:
  template <class Type>
  Type get(std::string_view key, std::optional<Type> fallback, std::string_view expected,
           bool (*is_right)(const nlohmann::json&)) const;
  nlohmann::json& edit();

  std::shared_ptr<nlohmann::json> json_;  // copies share it until one is edited
  std::string origin_;
  std::map<std::string, std::string, std::less<>> deck_places_;
};

}  // namespace lockstep
