// Mistral: Jiang et al., "Mistral 7B", 2023. It is a Llama whose attention may have a window.
#include "models/rotary_decoder.h"

namespace lockstep {
namespace {

class Mistral final : public RotaryDecoder {
 public:
  explicit Mistral(ConfigReader& config)
      : RotaryDecoder(config, {.positions = 131072, .inner = 14336, .key_heads = 8}) {
    rotaries_ = {read_rotary(config, head_size(), positions_)};
    slide(config, 4096);
    config.finish("Mistral", "ForCausalLM");
  }
};

}  // namespace

std::unique_ptr<Model> make_mistral(ConfigReader& config) {
  return std::make_unique<Mistral>(config);
}

}  // namespace lockstep
