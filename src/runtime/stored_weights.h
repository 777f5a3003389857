#pragma once

#include <algorithm>
#include <set>

#include "core/digest.h"
#include "plan/plan.h"
#include "runtime/model_source.h"

namespace lockstep {

// A model's files and its adapter, as the values of a graph's parameters. For one thread.
class StoredWeights {
 public:
  explicit StoredWeights(const ModelSource& source) : source_(source), base_(source.weights) {}

  // Refuses files that do not fit the plan, or of which it would lose a part.
  void match(const Plan& plan);
  // After `match`. `random` gives what the files lack: a fresh head, or LoRA's factors.
  void read(const Parameter& parameter, int64_t first, std::span<float> to, const Elements& random);
  std::string sample_digest() const { return samples_.hex(); }

  bool rounds_any() const;

  bool lacks_head(const Parameter& parameter) const;
  // Whether the base model is quantised, but not this parameter of it.
  bool is_spared(const Parameter& parameter) const;
  // What the adapter does to it, or null.
  const Adapter::Change* change_to(const Parameter& parameter) const;
  // One of `tokens` whose row in the base model's table is blank, or next to another token's.
  std::optional<int32_t> find_untrained(const Parameter& table,
                                        const std::vector<int32_t>& tokens) const;

 private:
  struct Origin {
    const WeightsReader* file = nullptr;
    std::string tensor;
    const Adapter::Change* merges = nullptr;
    bool is_rounded = false;       // to NF4, before anything is merged
    std::set<int64_t> blank_rows;  // start as the mean, like those beyond the tensor's end
  };

  std::vector<std::string> names_in_base(const Parameter& parameter) const;
  bool is_in_by_out(const Parameter& parameter) const;
  bool is_rounded(const Plan& plan, const Parameter& parameter) const;
  Origin find_origin(const Parameter& parameter);
  void match_change(const Plan& plan, const Parameter& parameter, Origin& origin);
  void find_blank_rows(const Parameter& table, Origin& origin) const;
  void refuse_unused() const;
  Elements elements_of(const Parameter& parameter, const Origin& origin) const;
  Elements factor_of(const Parameter& factor, const Adapter::Change& change, Elements random) const;

  const ModelSource& source_;
  WeightsReader base_;
  bool is_quantized_ = std::ranges::any_of(
      base_.entries(), [](const auto& entry) { return entry.second.packing != nullptr; });
  std::map<std::string, Origin> origins_;                    // by parameter
  std::map<std::string, const Adapter::Change*> continued_;  // by module, for LoRA to go on with
  double lora_scale_ = 1;
  std::set<std::string> used_;
  Digest samples_;
  std::pair<std::string, Elements> current_;  // the parameter that was read last
};

}  // namespace lockstep
