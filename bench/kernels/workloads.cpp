#include "bench/kernels/workloads.h"

#include <algorithm>
#include <numeric>

namespace lockstep::bench {

using namespace kernels;

namespace {

using Workloads = std::vector<Workload>;

// A layer's three products. Its weights are stored [inputs, outputs], or the other way round.
void add_linear(Workloads& list, const Sizes& s, const std::string& name, int64_t calls,
                int64_t rows, int64_t inputs, int64_t outputs, bool flipped) {
  const auto add = [&](const char* pass, const std::function<Kernel(Operands&)>& make) {
    list.push_back({name + pass, calls, make});
  };
  const auto x = [=](Operands& o) { return o.random(s.dtype, rows, inputs); };
  const auto y = [=](Operands& o) { return o.random(s.dtype, rows, outputs); };
  const auto w = [=](Operands& o, DType dtype) {
    return flipped ? o.random(dtype, outputs, inputs) : o.random(dtype, inputs, outputs);
  };
  add("_forward", [=](Operands& o) {
    const Tensor bias = flipped ? Tensor{} : o.random(s.dtype, 1, outputs);
    return Matmul{x(o), w(o, s.dtype), bias, y(o), false, flipped};
  });
  add("_grad_x",
      [=](Operands& o) { return Matmul{y(o), w(o, s.dtype), {}, x(o), false, !flipped}; });
  add("_grad_w", [=](Operands& o) {
    return Matmul{flipped ? y(o) : x(o), flipped ? x(o) : y(o), {}, w(o, DType::f32), true, false};
  });
}

AttentionBackward attention(Operands& o, const Sizes& s) {
  std::vector<int32_t> starts(s.sequences + 1);
  for (int64_t i = 0; i <= s.sequences; ++i) starts[i] = i * s.length;
  const Tensor offsets = o.column(starts);
  const Tensor qkv = o.random(s.dtype, s.tokens(), 3 * s.width);
  const Tensor grads = o.zeros(s.dtype, s.tokens(), 3 * s.width);
  const auto third = [&](const Tensor& all, int i) { return all.slice_cols(i * s.width, s.width); };
  const Attention forward{.q = third(qkv, 0),
                          .k = third(qkv, 1),
                          .v = third(qkv, 2),
                          .query_offsets = offsets,
                          .key_offsets = offsets,
                          .longest_query = s.length,
                          .longest_key = s.length,
                          .head_size = s.head_size,
                          .scale = 1 / std::sqrt(static_cast<float>(s.head_size)),
                          .causal = true,
                          .mask = o.mask(s.dropout, s.tokens()),
                          .out = o.zeros(s.dtype, s.tokens(), s.width),
                          .log_sum_exp = o.zeros(DType::f32, s.tokens(), s.width / s.head_size)};
  o.run(forward);
  return {forward, o.random(s.dtype, s.tokens(), s.width), third(grads, 0), third(grads, 1),
          third(grads, 2)};
}

void add_products(Workloads& list, const Sizes& s) {
  add_linear(list, s, "qkv", s.layers, s.tokens(), s.width, 3 * s.width, false);
  add_linear(list, s, "projection", s.layers, s.tokens(), s.width, s.width, false);
  add_linear(list, s, "up", s.layers, s.tokens(), s.width, 4 * s.width, false);
  add_linear(list, s, "down", s.layers, s.tokens(), 4 * s.width, s.width, false);
  add_linear(list, s, "head", ceil_div(s.tokens(), s.head_rows), s.head_rows, s.width,
             s.padded_vocabulary(), true);
  list.push_back({"attention", s.layers, [=](Operands& o) { return attention(o, s).forward; }});
  list.push_back({"attention_backward", s.layers, [=](Operands& o) { return attention(o, s); }});
}

void add_row_kernels(Workloads& list, const Sizes& s) {
  const auto add = [&](const char* name, int64_t calls,
                       const std::function<Kernel(Operands&)>& make) {
    list.push_back({name, calls, make});
  };
  const auto rows = [=](Operands& o, int64_t widths = 1) {
    return o.random(s.dtype, s.tokens(), widths * s.width);
  };
  const auto row = [=](Operands& o, DType dtype) { return o.random(dtype, 1, s.width); };
  const auto moments = [=](Operands& o) { return o.random(DType::f32, s.tokens(), 2); };
  const int64_t norms = 2 * s.layers + 1;

  add("embedding", 1, [=](Operands& o) {
    const auto lookup = [&](int64_t entries) {
      return Lookup{o.random(s.dtype, entries, s.width),
                    o.column(o.draw_integers(s.tokens(), 0, entries))};
    };
    return Embedding{{lookup(s.vocabulary), lookup(s.length)}, rows(o)};
  });
  add("embedding_backward", 2, [=](Operands& o) {
    std::vector<int32_t> ids = o.draw_integers(s.tokens(), 0, s.vocabulary), order(s.tokens());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return ids[a] < ids[b]; });
    return EmbeddingBackward{rows(o), o.column(ids), o.column(order),
                             o.zeros(DType::f32, s.vocabulary, s.width), true};
  });
  add("residual_norm", norms, [=](Operands& o) {
    return Norm{rows(o),
                rows(o),
                o.mask(s.dropout, s.tokens()),
                row(o, s.dtype),
                row(o, s.dtype),
                1e-5f,
                true,
                rows(o),
                rows(o),
                moments(o)};
  });
  add("residual_norm_backward", norms, [=](Operands& o) {
    return NormBackward{.grad_out = rows(o),
                        .grad_sum = rows(o),
                        .sum = rows(o),
                        .moments = moments(o),
                        .weight = row(o, s.dtype),
                        .mask = o.mask(s.dropout, s.tokens()),
                        .grad_residual = rows(o),
                        .grad_x = s.dropout > 0 ? rows(o) : Tensor{},
                        .grad_weight = {row(o, DType::f32)},
                        .grad_bias = {row(o, DType::f32)},
                        .grad_x_bias = {row(o, DType::f32)}};
  });
  add("gelu", s.layers, [=](Operands& o) {
    return Activation{Nonlinearity::gelu_tanh, rows(o, 4), rows(o, 4)};
  });
  add("gelu_backward", s.layers, [=](Operands& o) {
    return ActivationBackward{Nonlinearity::gelu_tanh,
                              rows(o, 4),
                              rows(o, 4),
                              rows(o, 4),
                              {},
                              {o.zeros(DType::f32, 1, 4 * s.width)}};
  });
  // Of the queries, keys and values. The other biases' are summed by the kernels above.
  add("bias_gradient", s.layers, [=](Operands& o) {
    return ColumnSum{rows(o, 3), o.zeros(DType::f32, 1, 3 * s.width)};
  });
  list.push_back({"cross_entropy", ceil_div(s.tokens(), s.head_rows), [=](Operands& o) {
                    return CrossEntropy{o.random(s.dtype, s.head_rows, s.padded_vocabulary()),
                                        o.column(o.draw_integers(s.head_rows, 0, s.vocabulary)),
                                        s.vocabulary, o.zeros(DType::f32, s.head_rows, 1),
                                        o.random(DType::f32, 1, 1)};
                  }});
}

void add_update(Workloads& list, const Sizes& s) {
  const int64_t count = s.parameters();
  list.push_back({"gradient_norm", 1, [=](Operands& o) {
                    return Sum{o.random(DType::f32, 1, count), 1, true, o.zeros(DType::f64, 1, 1)};
                  }});
  const bool mixed = s.dtype != DType::f32;
  list.push_back({"adamw", 1, [=](Operands& o) {
                    return AdamW{.weights = o.random(DType::f32, 1, count),
                                 .grads = o.random(DType::f32, 1, count),
                                 .first_moment = o.zeros(DType::f32, 1, count),
                                 .second_moment = o.zeros(DType::f32, 1, count),
                                 .working = mixed ? o.zeros(s.dtype, 1, count) : Tensor{},
                                 .grad_squares = o.zeros(DType::f64, 1, 2),
                                 .decayed = count,
                                 .clip = 1,
                                 .learning_rate = 1e-4,
                                 .beta1 = 0.9,
                                 .beta2 = 0.999,
                                 .epsilon = 1e-8,
                                 .weight_decay = 0.01};
                  }});
}

}  // namespace

std::vector<Workload> workloads(const Sizes& s) {
  const int64_t count = s.parameters();
  Workloads list{{"copy_ceiling", 0,
                  [=](Operands& o) {
                    return Copy{o.random(DType::f32, 1, count), o.zeros(DType::f32, 1, count)};
                  }},
                 {"gemm_ceiling", 0, [=](Operands& o) {
                    const auto square = [&] { return o.random(s.dtype, s.square, s.square); };
                    return Matmul{
                        .a = square(), .b = square(), .out = square(), .transpose_b = true};
                  }}};
  add_products(list, s);
  add_row_kernels(list, s);
  add_update(list, s);
  add_other_kernels(list, s);
  return list;
}

}  // namespace lockstep::bench
