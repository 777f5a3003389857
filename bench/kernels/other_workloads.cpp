// The kernels that a GPT-2 step does not run, at its sizes.
#include "bench/kernels/workloads.h"

namespace lockstep::bench {

using namespace kernels;

namespace {

using Make = std::function<Kernel(Operands&)>;

Tensor activations(Operands& o, const Sizes& s, int64_t widths = 1) {
  return o.random(s.dtype, s.tokens(), widths * s.width);
}

Tensor positions(Operands& o, const Sizes& s, int64_t period) {
  std::vector<int32_t> places(s.tokens());
  for (int64_t i = 0; i < s.tokens(); ++i) places[i] = static_cast<int32_t>(i % period);
  return o.column(places);
}

Rotary rotary(Operands& o, const Sizes& s, bool normalised) {
  const auto weight = [&] { return normalised ? o.random(s.dtype, 1, s.head_size) : Tensor{}; };
  return {.x = activations(o, s, 2),
          .sinusoids = o.random(DType::f32, s.tokens(), s.head_size),
          .query_heads = s.width / s.head_size,
          .query_weight = weight(),
          .key_weight = weight(),
          .epsilon = 1e-6F,
          .out = activations(o, s, 2)};
}

void add_llama_kernels(const Sizes& s, const std::function<void(const char*, const Make&)>& add) {
  add("rms_norm", [=](Operands& o) {
    return Norm{.x = activations(o, s),
                .residual = activations(o, s),
                .weight = o.random(s.dtype, 1, s.width),
                .epsilon = 1e-6F,
                .centred = false,
                .sum = activations(o, s),
                .out = activations(o, s),
                .moments = o.zeros(DType::f32, s.tokens(), 2)};
  });
  add("swiglu", [=](Operands& o) {
    return Activation{Nonlinearity::silu, activations(o, s, 6), activations(o, s, 3)};
  });
  add("swiglu_backward", [=](Operands& o) {
    return ActivationBackward{Nonlinearity::silu, activations(o, s, 6), activations(o, s, 3),
                              activations(o, s, 6)};
  });
  add("sinusoids", [=](Operands& o) {
    return Sinusoids{positions(o, s, s.length), o.random(DType::f32, 1, s.head_size / 2),
                     o.zeros(DType::f32, s.tokens(), s.head_size)};
  });
  add("rotary", [=](Operands& o) { return rotary(o, s, false); });
  add("rotary_with_norm", [=](Operands& o) { return rotary(o, s, true); });
  add("rotary_backward", [=](Operands& o) {
    return RotaryBackward{rotary(o, s, false), activations(o, s, 2)};
  });
}

// For dialogues of up to 64 tokens.
RelativeBias relative_bias(Operands& o, const Sizes& s) {
  const int64_t longest = std::min<int64_t>(s.length, 64), heads = s.width / s.head_size;
  return {.by_distance = o.random(s.dtype, s.tokens(), heads * 2 * longest),
          .q = activations(o, s),
          .segments = o.random(s.dtype, 2, s.width),
          .places = positions(o, s, longest),
          .types = positions(o, s, 2),
          .heads = heads,
          .reach = longest - 1,
          .out = o.random(DType::f32, s.tokens(), heads * (2 * longest - 1))};
}

void add_encoder_kernels(const Sizes& s, const std::function<void(const char*, const Make&)>& add) {
  add("dropout", [=](Operands& o) {
    return Dropout{.x = activations(o, s),
                   .mask = {0.1F, 1, positions(o, s, s.tokens())},
                   .out = activations(o, s)};
  });
  add("gelu_erf", [=](Operands& o) {
    return Activation{Nonlinearity::gelu_erf, activations(o, s, 4), activations(o, s, 4)};
  });
  add("binary_cross_entropy", [=](Operands& o) {
    return PointwiseLoss{o.random(s.dtype, s.tokens(), 128), positions(o, s, 2),
                         o.zeros(DType::f32, s.tokens(), 1), o.random(DType::f32, 1, 1)};
  });
  add("add_bias", [=](Operands& o) {
    return AddBias{activations(o, s), o.random(s.dtype, 1, s.width), activations(o, s)};
  });
  add("relative_bias", [=](Operands& o) { return relative_bias(o, s); });
  add("relative_bias_backward", [=](Operands& o) {
    const RelativeBias forward = relative_bias(o, s);
    return RelativeBiasBackward{forward, forward.out, forward.by_distance, activations(o, s),
                                activations(o, s, 2)};
  });
}

void add_optimizer_kernels(const Sizes& s,
                           const std::function<void(const char*, const Make&)>& add) {
  const int64_t matrix = 4 * s.width * s.width;
  const auto flat = [=](Operands& o, DType dtype = DType::f32) {
    return o.random(dtype, 1, s.layers * matrix);
  };
  const auto norm = [](Operands& o) { return o.zeros(DType::f64, 1, 2); };
  add("zero", [=](Operands& o) { return Zero{flat(o)}; });
  add("cast", [=](Operands& o) { return Copy{flat(o), flat(o, DType::bf16)}; });
  add("accumulate",
      [=](Operands& o) { return Accumulate{.x = flat(o), .total = flat(o), .accumulate = true}; });
  add("exact_squares", [=](Operands& o) { return ExactSquares{flat(o), norm(o)}; });
  add("muon_momentum", [=](Operands& o) {
    return MuonMomentum{flat(o), flat(o), flat(o, s.dtype), norm(o), 1, 1, 0.95F};
  });
  add("normalize", [=](Operands& o) {
    return Normalize{o.random(s.dtype, s.layers, matrix), o.zeros(s.dtype, s.layers, matrix),
                     1e-7F};
  });
  add("muon_step", [=](Operands& o) {
    const Tensor working = s.dtype == DType::f32 ? Tensor{} : flat(o, s.dtype);
    return MuonStep{flat(o), flat(o, s.dtype), working, norm(o), 1e-4, 0.01};
  });
}

}  // namespace

void add_other_kernels(std::vector<Workload>& list, const Sizes& sizes) {
  const auto add = [&](const char* name, const Make& make) { list.push_back({name, 0, make}); };
  add_llama_kernels(sizes, add);
  add_encoder_kernels(sizes, add);
  add_optimizer_kernels(sizes, add);
}

}  // namespace lockstep::bench
