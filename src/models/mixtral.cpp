// Mixtral: Jiang et al., "Mixtral of Experts", 2024. It is a Mistral with experts in every layer.
#include "core/strings.h"
#include "models/rotary_decoder.h"

namespace lockstep {
namespace {

class Mixtral final : public RotaryDecoder {
 public:
  explicit Mixtral(ConfigReader& config)
      : RotaryDecoder(config,
                      {.positions = 131072, .inner = 14336, .key_heads = 8, .epsilon = 1e-5}) {
    rotaries_ = {read_rotary(config, head_size(), positions_, {.theta = 1e6})};
    slide(config, 0);
    read_experts(config, config.size("num_local_experts", 8, "num_experts"), 2);
    experts_name_ = ".block_sparse_moe";
    experts_.modules = {"w1", "w3", "w2"};
    experts_.inner = mlp_.inner;
    experts_.router.normalises = true;
    config.require("router_jitter_noise", "0");
    config.finish("Mixtral", "ForCausalLM");
  }

  // transformers 5 has Qwen's names.
  std::vector<std::string> names_in_files(const std::string& parameter) const override {
    std::vector<std::string> names = RotaryDecoder::names_in_files(parameter);
    if (parameter.find(experts_name_) == std::string::npos) return names;
    for (std::string name : std::vector(names)) {
      for (const auto& [older, newer] : {std::pair(experts_name_, ".mlp"),
                                         {".w1.", ".gate_proj."},
                                         {".w3.", ".up_proj."},
                                         {".w2.", ".down_proj."}}) {
        name = replaced(name, older, newer);
      }
      names.push_back(name);
    }
    return names;
  }
};

}  // namespace

std::unique_ptr<Model> make_mixtral(ConfigReader& config) {
  return std::make_unique<Mixtral>(config);
}

}  // namespace lockstep
