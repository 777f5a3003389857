#include "runtime/adaptation.h"

#include "runtime/initial_weights.h"

namespace lockstep {
namespace {

// PEFT's. It has none for XLNet, whose only linear layers are those of the feed-forward.
std::vector<std::string> usual_targets(const std::string& model_type) {
  if (model_type == "gpt2") return {"c_attn"};
  if (model_type == "t5") return {"q", "v"};
  if (model_type == "xlnet") return {"layer_1", "layer_2"};
  if (model_type.find("bert") != std::string::npos) return {"query", "value"};
  return {"q_proj", "v_proj"};
}

}  // namespace

Lora lora_for(const Deck& deck, const ModelSource& source) {
  // Each plan that is tried asks again, and an answer may need the model's files.
  const auto answers = std::make_shared<std::map<std::string, bool>>();
  const auto is_fresh = [&source, answers](const Parameter& parameter) {
    const auto [answer, is_new] = answers->try_emplace(parameter.name);
    if (is_new) answer->second = starts_fresh(source, parameter);
    return answer->second;
  };
  return {.rank = deck.lora.rank.value_or(0),
          .alpha = deck.lora.alpha,
          .dropout = deck.lora.dropout,
          .targets = deck.lora.targets.empty() ? usual_targets(source.config.text("model_type"))
                                               : deck.lora.targets,
          .where = deck.where("lora.targets"),
          .is_fresh = is_fresh};
}

std::optional<Manifest::Adaptation> adaptation_of(const Deck& deck, const ModelSource& source,
                                                  const Plan& plan) {
  const Lora& lora = plan.request.lora;
  if (!lora) return {};
  Manifest::Adaptation adaptation{
      .base = deck.model.from,
      .rank = lora.rank,
      .alpha = lora.alpha,
      .dropout = lora.dropout,
      .in_by_out = adapts_in_by_out(plan.graph, lora, plan.infer.steps)};
  std::optional<WeightsReader> files;
  if (!source.weights.empty()) {
    files.emplace(source.weights);
    adaptation.base_files = fs::absolute(source.weights);
  }
  for (const Parameter& parameter : plan.graph.parameters()) {
    if (parameter.gradient) continue;
    Manifest::Origin& origin = adaptation.frozen[parameter.name];
    for (const std::string& name : source.model->names_in_files(parameter.name)) {
      if (files && files->contains(name)) origin = {name, files->digest(name)};
    }
  }
  return adaptation;
}

}  // namespace lockstep
