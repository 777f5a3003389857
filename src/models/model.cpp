#include "core/error.h"
#include "models/families.h"

namespace lockstep {

std::unique_ptr<Model> make_model(ConfigReader& config) {
  const std::map<std::string, std::unique_ptr<Model> (*)(ConfigReader&)> families{
      {"bert", make_bert},   {"gpt2", make_gpt2},        {"llama", make_llama},
      {"qwen2", make_llama}, {"qwen3", make_llama},      {"roberta", make_bert},
      {"t5", make_t5},       {"xlm-roberta", make_bert}, {"xlnet", make_xlnet},
  };
  const std::string type = config.model_type();
  if (families.contains(type)) return families.at(type)(config);
  std::string names;
  for (const auto& family : families) names += (names.empty() ? "" : ", ") + family.first;
  throw InputError("{}: {} is not implemented; these are: {}", config.where("model_type"), type,
                   names);
}

}  // namespace lockstep
