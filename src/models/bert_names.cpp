#include "models/bert_names.h"

namespace lockstep {

BertNames BertNames::of(const std::string& model_type) {
  if (model_type == "bert") {
    return {"Bert", "bert.", "cls.predictions", "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm"};
  }
  return {model_type == "roberta" ? "Roberta" : "XLMRoberta", "roberta.", "lm_head",
          "lm_head.dense", "lm_head.layer_norm"};
}

std::vector<std::string> BertNames::names_in_files(const std::string& parameter) const {
  std::vector names{parameter};
  // The first files kept TensorFlow's names for a norm's parameters.
  if (const size_t norm = parameter.rfind("LayerNorm."); norm != std::string::npos) {
    const char* legacy = parameter.ends_with("bias") ? "LayerNorm.beta" : "LayerNorm.gamma";
    names.push_back(parameter.substr(0, norm) + legacy);
  }
  // A model that was saved without a head has no prefix.
  for (const std::string& name : std::vector(names)) {
    if (name.starts_with(body)) names.push_back(name.substr(body.size()));
  }
  if (parameter == head + ".bias") names.push_back(head + ".decoder.bias");
  if (parameter.ends_with("word_embeddings.weight")) names.push_back(head + ".decoder.weight");
  return names;
}

bool BertNames::passes_over(const std::string& tensor) {
  return tensor.starts_with("cls.") || tensor.starts_with("lm_head.") ||
         tensor.find("pooler.") != std::string::npos || tensor.ends_with("_ids");
}

}  // namespace lockstep
