// Phi-3: Abdin et al., "Phi-3 Technical Report", 2024. It is a Mistral whose files fuse the
// projections. Phi-4 has the same form, and its smaller models turn only a part of each head.
#include "models/rotary_decoder.h"

namespace lockstep {
namespace {

class Phi3 final : public RotaryDecoder {
 public:
  explicit Phi3(ConfigReader& config)
      : RotaryDecoder(config, {.vocabulary = 32064,
                               .positions = 4096,
                               .width = 3072,
                               .inner = 8192,
                               .epsilon = 1e-5,
                               .padding = 32000}) {
    const int first_context = config.size_above("original_max_position_embeddings", 4096, 1);
    rotaries_ = {
        read_rotary(config, head_size(), positions_, {.share = 1, .first_context = first_context})};
    slide(config, 0);
    attention_.projections.in = {{"qkv_proj", deviation_}};
    mlp_.projections.in = {{"gate_up_proj", deviation_}};
    mlp_.is_fused = true;
    branch_dropout_ = config.dropout("resid_pdrop", 0);

    // The published code is that of transformers, which reads none of these.
    config.rewrite("auto_map", "null");
    for (const char* key : {"embd_pdrop", "full_attn_mod", "interpolate_factor", "lm_head_bias"})
      config.ignore(key);
    config.finish("Phi3", "ForCausalLM");
  }
};

}  // namespace

std::unique_ptr<Model> make_phi3(ConfigReader& config) { return std::make_unique<Phi3>(config); }

}  // namespace lockstep
