#pragma once

#include <functional>
#include <set>

#include "core/error.h"
#include "kernels/kernels.h"
#include "models/model_config.h"

namespace lockstep {

// What a task puts on top of the model. It decides the class that transformers should load.
enum class HeadKind {
  words,
  scores,        // one for each token
  token_labels,  // config.json's id2label names the classes of these two
  sequence_labels,
};
constexpr bool has_labels(HeadKind head) { return head >= HeadKind::token_labels; }
// That of the class which a config names.
HeadKind head_of_class(const ModelConfig& config);

// What a config alone does not tell.
struct ConfigContext {
  bool keeps_first_edition = false;  // which passed over the keys that it did not know
  // Whether the model has weights, and they lack this tensor.
  std::function<bool(const std::string& tensor)> lacks;
};

// transformers checks types, and takes 0 for an integer.
std::string real_json(double value);

// Reads a family's options from a config, checks them, and writes back the values that it used.
class ConfigReader {
 public:
  // `dropout` overrides every rate.
  ConfigReader(ModelConfig& config, std::optional<double> dropout, HeadKind head,
               ConfigContext context = {})
      : config_(config), dropout_(dropout), head_(head), context_(std::move(context)) {}

  const ModelConfig& given() const { return config_; }
  bool keeps_first_edition() const { return context_.keeps_first_edition; }
  bool weights_lack(const std::string& tensor) const {
    return context_.lacks && context_.lacks(tensor);
  }
  HeadKind head() const { return head_; }
  // The outputs of a head that scores no words.
  int64_t classes();
  std::string model_type() const { return config_.text("model_type"); }
  std::string where(const std::string& key) const { return config_.where(key); }
  // The options that were read, as JSON.
  const std::map<std::string, std::string>& options() const { return options_; }

  // `alias` is transformers' other name for the key.
  int64_t size(const std::string& key, int64_t fallback, const std::string& alias = "");
  int size_above(const std::string& key, int fallback, int bound);
  int64_t layers(const std::string& key, int64_t fallback, const std::string& alias);
  float positive(const std::string& key, double fallback);
  double at_least_zero(const std::string& key, double fallback);
  // A size, or 0 if the key is null.
  int64_t size_or_none(const std::string& key, int64_t fallback);
  float dropout(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);
  // The first is the default.
  std::string choice(const std::string& key, const std::vector<std::string>& choices);
  int32_t token(const std::string& key, int32_t fallback, int64_t vocabulary);
  // Whole ones; none if the key is absent.
  std::vector<int32_t> numbers(const std::string& key);
  kernels::Nonlinearity nonlinearity(const std::string& key, const std::string& fallback);
  // The size of a head, given the key that counts them.
  int64_t head_size(const std::string& key, int64_t heads, int64_t width) const;
  // The token whose embedding gets no gradient from lookups; -1 for none.
  int32_t padding_id(int64_t vocabulary, int32_t fallback = -1);
  // For each layer, whether layer_types says `other` and not "full_attention". Without that list it
  // is so for all but every n-th, which `key` gives. `phase` is 1 if the first n - 1 are such.
  std::vector<bool> layer_types(int64_t layers, const std::string& other, const std::string& key,
                                int64_t fallback, int phase);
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
  // Spells a key otherwise in the export, or with "null" leaves it out. It is no option.
  void rewrite(const std::string& key, const std::string& json);
  // Names the class that transformers should load, as in "Bert" and "ForMaskedLM", unless the head
  // has another. Refuses a key that nothing read, unless it is the file's and harmless.
  void finish(const std::string& family, const char* with_words);

 private:
  void refuse_unknown_keys() const;
  void use(const std::string& key, const std::string& json);

  ModelConfig& config_;
  std::map<std::string, std::string> options_;
  std::optional<double> dropout_;
  HeadKind head_;
  ConfigContext context_;
  std::set<std::string> known_{"model_type",   "architectures", "bos_token_id",
                               "eos_token_id", "pad_token_id",  "use_cache",
                               "dtype",        "torch_dtype",   "transformers_version"};
};

}  // namespace lockstep
