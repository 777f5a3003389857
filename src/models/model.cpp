#include "models/model.h"

#include <cstring>

#include "nn/layers.h"

namespace lockstep {

bool WordTables::is_table(const std::string& parameter) const {
  return parameter == embedding + ".weight" || parameter == head + ".weight";
}

std::vector<std::string> WordTables::sharers() const {
  std::vector modules{embedding};
  modules.insert(modules.end(), twins.begin(), twins.end());
  if (tied) modules.push_back(head);
  return modules;
}

Decoder::Decoder(ConfigReader& config)
    : classes_(config.head() == HeadKind::sequence_labels ? config.classes() : 0),
      padding_(config.given().integer("pad_token_id", -1)),
      deviation_(static_cast<float>(config.given().number("initializer_range", 0.02))) {}

Head Decoder::label_head(Graph& graph, Value states) const {
  return {states, nn::class_table(graph, "score", classes_, sizes().width, deviation_)};
}

int64_t Decoder::summary_token(std::span<const int32_t> tokens) const {
  int64_t last = std::ssize(tokens) - 1;
  while (last > 0 && tokens[last] == padding_) --last;
  return last;
}

bool Decoder::is_head(const std::string& parameter) const { return scores_classes(parameter); }

bool Decoder::passes_over(const std::string& tensor) const {
  return classes_ > 0 && tensor.starts_with("lm_head.");
}

WordTables Decoder::tables_for_head(std::string embedding, bool tied) const {
  if (classes_ > 0) return WordTables::of_input(std::move(embedding));
  return {std::move(embedding), "lm_head", tied};
}

bool scores_classes(const std::string& parameter) {
  const std::string module = parameter.substr(0, parameter.rfind('.'));
  return module == "score" || module == "classifier" || module == "classifier.out_proj";
}

bool is_carried(std::string_view tensor) {
  if (tensor.starts_with("model.")) tensor.remove_prefix(std::strlen("model."));
  return tensor.starts_with("vision_tower.") || tensor.starts_with("multi_modal_projector.") ||
         tensor.starts_with("visual.") || tensor.starts_with("mtp.");
}

// Each is in its own file.
using Family = std::unique_ptr<Model>(ConfigReader&);
Family make_bert, make_distilbert, make_gemma3, make_gpt2, make_llama, make_mistral, make_mixtral,
    make_modernbert, make_phi3, make_qwen3_5, make_qwen3_moe, make_t5, make_xlnet;

std::unique_ptr<Model> make_model(ConfigReader& config) {
  const std::map<std::string, Family*> families{
      {"bert", make_bert},
      {"distilbert", make_distilbert},
      {"gemma3_text", make_gemma3},
      {"gpt2", make_gpt2},
      {"llama", make_llama},
      {"mistral", make_mistral},
      {"mixtral", make_mixtral},
      {"modernbert", make_modernbert},
      {"phi3", make_phi3},
      {"qwen2", make_llama},
      {"qwen3", make_llama},
      {"qwen3_5_text", make_qwen3_5},
      {"qwen3_moe", make_qwen3_moe},
      {"roberta", make_bert},
      {"t5", make_t5},
      {"xlm-roberta", make_bert},
      {"xlnet", make_xlnet},
  };
  return config.pick("model_type", config.model_type(), families)(config);
}

}  // namespace lockstep
