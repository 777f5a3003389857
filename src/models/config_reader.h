#pragma once

#include <set>

#include "core/error.h"
#include "kernels/kernels.h"
#include "models/model_config.h"

namespace lockstep {

// What a task puts on top of the model. It decides the class that transformers should load.
enum class HeadKind { words, scores };

// Reads a family's options from a config, checks them, and writes back the values that it used.
class ConfigReader {
 public:
  // `dropout` overrides every rate.
  ConfigReader(ModelConfig& config, std::optional<double> dropout, HeadKind head)
      : config_(config), dropout_(dropout), head_(head) {}

  HeadKind head() const { return head_; }
  std::string model_type() const { return config_.text("model_type"); }
  std::string where(const std::string& key) const { return config_.where(key); }
  // The options that were read, as JSON.
  const std::map<std::string, std::string>& options() const { return options_; }

  // `alias` is transformers' other name for the key.
  int64_t size(const std::string& key, int64_t fallback, const std::string& alias = "");
  int size_above(const std::string& key, int fallback, int bound);
  int64_t layers(const std::string& key, int64_t fallback, const std::string& alias);
  float positive(const std::string& key, double fallback);
  float dropout(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);
  // The first is the default.
  std::string choice(const std::string& key, const std::vector<std::string>& choices);
  int32_t token(const std::string& key, int32_t fallback, int64_t vocabulary);
  kernels::Nonlinearity nonlinearity(const std::string& key, const std::string& fallback);
  // The size of a head, given the key that counts them.
  int64_t head_size(const std::string& key, int64_t heads, int64_t width) const;
  // The token whose embedding gets no gradient from lookups; -1 for none.
  int32_t padding_id(int64_t vocabulary, int32_t fallback = -1);
  // An object of options, which is kept as it is. It is empty if absent.
  ModelConfig section(const std::string& key);

  // An option of which one value is implemented, given as JSON. A list of that value passes too.
  void require(const std::string& key, const std::string& json);
  template <class Choice>
  Choice pick(const std::string& key, const std::string& name,
              const std::map<std::string, Choice>& choices) const {
    if (choices.contains(name)) return choices.at(name);
    std::string names;
    for (const auto& entry : choices) names += (names.empty() ? "" : ", ") + entry.first;
    throw InputError("{}: {} is not implemented; these are: {}", where(key), name, names);
  }
  // An option that must be left off.
  void refuse(const std::string& key);
  // A key that has no bearing on what Lockstep computes.
  void ignore(const std::string& key) { known_.insert(key); }
  // Names the class that transformers should load, and refuses a key in the deck that nothing read.
  void finish(const std::string& architecture);

 private:
  void use(const std::string& key, const std::string& json);

  ModelConfig& config_;
  std::map<std::string, std::string> options_;
  std::optional<double> dropout_;
  HeadKind head_;
  std::set<std::string> known_{"model_type",   "architectures", "bos_token_id",
                               "eos_token_id", "pad_token_id",  "use_cache",
                               "dtype",        "torch_dtype",   "transformers_version"};
};

}  // namespace lockstep
