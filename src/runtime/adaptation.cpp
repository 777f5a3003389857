#include "runtime/adaptation.h"

#include <algorithm>

#include "core/log.h"
#include "runtime/stored_weights.h"

namespace lockstep {
namespace {

// PEFT's. Where it has none, those that make the queries and values, or XLNet's only linear layers.
std::vector<std::string> usual_targets(const std::string& model_type) {
  if (model_type == "gpt2") return {"c_attn"};
  if (model_type == "t5") return {"q", "v"};
  if (model_type == "xlnet") return {"layer_1", "layer_2"};
  if (model_type == "distilbert") return {"q_lin", "v_lin"};
  if (model_type == "modernbert") return {"Wqkv"};
  if (model_type == "phi3") return {"qkv_proj"};
  if (model_type == "qwen3_5_text") return {"q_proj", "v_proj", "in_proj_qkv"};
  if (model_type.find("bert") != std::string::npos) return {"query", "value"};
  return {"q_proj", "v_proj"};
}

// Those of the adapter that the run goes on with, if it has any. A model without a head has no
// prefix, so its names are the ends of ours.
std::vector<std::string> default_targets(const ModelSource& source) {
  if (!source.adapter) return usual_targets(source.config.text("model_type"));
  std::vector<std::string> targets;
  for (const auto& [name, change] : source.adapter->changes()) {
    const Model& model = *source.model;
    const bool is_left_out = model.passes_over(name) && !model.is_head(name);
    const bool is_linear =
        change.a.ends_with(Lora::a_suffix) && !model.word_tables().is_table(name);
    if (is_linear && !is_left_out) targets.push_back(name.substr(0, name.rfind('.')));
  }
  return targets.empty() ? usual_targets(source.config.text("model_type")) : targets;
}

// A chat model has read its header tokens but was never asked to write them, so in a head only the
// end tokens' rows tell.
std::optional<int32_t> untrained_token(const ModelSource& source, const StoredWeights& stored,
                                       const Parameter& table) {
  const Parameter embedding{.name = source.model->word_tables().embedding + ".weight",
                            .shape = table.shape};
  const auto unread = stored.find_untrained(embedding, source.ask_task(&Task::marker_tokens));
  if (unread || table.name == embedding.name) return unread;
  return stored.find_untrained(table, source.ask_task(&Task::stop_tokens));
}

// Low-rank changes to the layers cannot stand in for a head that the files lack, nor for the rows
// of tokens that the model never learnt.
bool trains_in_full(const ModelSource& source, const Parameter& parameter) {
  if (parameter.block != no_block) return false;
  // As PEFT saves them.
  const bool is_classifier =
      scores_classes(parameter.name) || parameter.name.starts_with("classifier.");
  if (is_classifier && has_labels(head_of_class(source.config))) return true;
  const WordTables tables = source.model->word_tables();
  if (tables.has(parameter.name) && (source.adds_tokens || source.adapter_unties)) return true;
  const bool is_table = tables.is_table(parameter.name);
  if (!is_table && !source.adapter && !source.model->is_head(parameter.name)) return false;
  try {
    const StoredWeights stored(source);
    if (stored.lacks_head(parameter)) return true;
    if (const Adapter::Change* change = stored.change_to(parameter))
      return is_table || !change->whole.empty();
    if (!is_table || source.keeps_first_edition) return false;
    const std::optional<int32_t> token = untrained_token(source, stored, parameter);
    if (token)
      log::info("the model never learnt token {}, so {} trains in full", *token, parameter.name);
    return token.has_value();
  } catch (const InputError&) {
    // A plan needs no weights, and a run reports the fault when it loads them.
    return source.model->is_head(parameter.name);
  }
}

// It opens the files when it is first asked. A plan may have to do without them.
std::function<bool(const Parameter&)> spared_by_files(const ModelSource& source) {
  const auto files = std::make_shared<std::optional<std::unique_ptr<StoredWeights>>>();
  return [&source, files](const Parameter& parameter) {
    if (!*files) {
      try {
        *files = source.weights.empty() ? nullptr : std::make_unique<StoredWeights>(source);
      } catch (const InputError&) {
        *files = nullptr;
      }
    }
    const std::unique_ptr<StoredWeights>& stored = files->value();
    return stored && stored->is_spared(parameter);
  };
}

}  // namespace

Lora lora_for(const Deck& deck, const ModelSource& source) {
  // Each plan that is tried asks again, and an answer may need the model's files.
  const auto answers = std::make_shared<std::map<std::string, bool>>();
  const auto is_fresh = [&source, answers](const Parameter& parameter) {
    const auto [answer, is_new] = answers->try_emplace(parameter.name);
    if (is_new) answer->second = trains_in_full(source, parameter);
    return answer->second;
  };
  return {.rank = deck.lora.rank.value_or(0),
          .alpha = deck.lora.alpha,
          .dropout = deck.lora.dropout,
          .targets = deck.lora.targets.empty() ? default_targets(source) : deck.lora.targets,
          .where = deck.where("lora.targets"),
          .quantizes = source.quantizes,
          .is_fresh = is_fresh,
          .is_spared = spared_by_files(source)};
}

std::optional<Manifest::Adaptation> adaptation_of(const ModelSource& source, const Plan& plan) {
  const Lora& lora = plan.request.lora;
  if (!lora) return {};
  // The adapter must find its base from any working directory.
  const bool is_local = is_folder(source.base) || is_file(source.base);
  Manifest::Adaptation adaptation{.base = source.weights.empty() ? ""
                                          : is_local ? fs::absolute(source.base).string()
                                                     : source.base,
                                  .rank = lora.rank,
                                  .alpha = lora.alpha,
                                  .dropout = lora.dropout,
                                  .in_by_out = plan.adapts_in_by_out,
                                  .quantized = quantized_parameters(plan.graph, lora)};
  std::optional<WeightsReader> files;
  if (!source.weights.empty()) {
    files.emplace(source.weights);
    adaptation.base_files = fs::absolute(source.weights);
  }
  for (const Parameter& parameter : plan.graph.parameters()) {
    if (parameter.gradient) continue;
    if (source.adapter && source.adapter->rounds(parameter.name))
      adaptation.quantized.insert(parameter.name);
    Manifest::Origin& origin = adaptation.frozen[parameter.name];
    for (const std::string& name : source.model->names_in_files(parameter.name)) {
      if (files && files->contains(name)) origin = {name, files->digest(name)};
    }
  }
  return adaptation;
}

}  // namespace lockstep
