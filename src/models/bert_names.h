#pragma once

#include <string>
#include <vector>

namespace lockstep {

// What transformers and published files call the parts of BERT and of its relatives.
struct BertNames {
  static BertNames of(const std::string& model_type);

  // As Model's members of the same names.
  std::vector<std::string> names_in_files(const std::string& parameter) const;
  static bool passes_over(const std::string& tensor);

  std::string classes;  // how their names start
  std::string body;
  std::string head;
  std::string head_dense;
  std::string head_norm;
};

}  // namespace lockstep
