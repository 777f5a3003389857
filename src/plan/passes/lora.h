#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

// LoRA: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", 2021. It rewrites a
// recorded graph, so no model knows of it. Names and scales are PEFT's.
namespace lockstep {

struct Lora {
  static constexpr const char* every_target = "all-linear";
  // MODULE.weight gains scale() * B A, which are these.
  static constexpr std::string_view a_suffix = suffix_of(ParameterKind::lora_a);
  static constexpr std::string_view b_suffix = suffix_of(ParameterKind::lora_b);

  int64_t rank = 0;  // 0 without LoRA
  double alpha = 0;
  double dropout = 0;
  std::vector<std::string> targets;  // the last words of modules' names
  std::string where;                 // starts errors about them
  bool quantizes = false;            // whether the blocks' frozen matrices are kept in NF4
  // Parameters that were never pretrained, such as a new head. They train in full.
  std::function<bool(const Parameter&)> is_fresh;
  // Matrices that a quantised model's files keep in 16 bits on purpose. Optional.
  std::function<bool(const Parameter&)> is_spared;

  explicit operator bool() const { return rank > 0; }
  double scale() const { return alpha / static_cast<double>(rank); }
};

// For stored tensors, which have only their names.
bool is_adapter(std::string_view parameter);

// Puts an adapter beside each targeted projection of the recording that the graph has just made.
Nodes add_adapters(Graph& graph, const Lora& lora, Nodes nodes);
// After the last recording: freezes what was pretrained, and refuses a target that matches nothing.
void freeze_pretrained(Graph& graph, const Lora& lora, const Nodes& forward);
// The names of the parameters that are then kept in NF4.
std::set<std::string> quantized_parameters(const Graph& graph, const Lora& lora);
// Whether the adapted weights are stored [in, out], as GPT-2's are.
bool adapts_in_by_out(const Graph& graph, const Lora& lora, const Nodes& nodes);

}  // namespace lockstep
