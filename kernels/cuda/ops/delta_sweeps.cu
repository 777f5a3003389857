// With the memory S, each token does S *= fade; e = v - S^T k; S += k (beta e)^T; out = S^T q.
// Going back with its gradient G, it does G += q dout^T; dv = beta G^T k; G -= k dv^T; G *= fade.
// Once e and dv are known, the rows of S and of G are independent, and give the other gradients.
#include "kernels/cuda/ops/delta_sweeps.h"

#include "kernels/cuda/ops/delta_sweeps.cuh"

namespace lockstep::cuda {
namespace sweep {

using kernels::DeltaRule;
using kernels::DeltaRuleBackward;

// In the workspace.
struct Sheets {
  enum Name { errors, grad_v, grad_q, grad_k_reading, grad_k_writing };
  static_assert(grad_k_writing + 1 == sweep_sheets);
  float* all;
  int64_t rows;
  int64_t heads;

  __device__ __forceinline__ float* at(Name name, int64_t row, int head) const {
    return all + ((row * heads + head) * sweep_sheets + name) * sweep_size;
  }
  // The warps' parts of <G, S> before a row that has a state.
  __device__ __forceinline__ float* slope_parts(int row, int head) const {
    return at(errors, rows, 0) + ((row / DeltaRule::chunk - 1) * heads + head) * sweep_warps;
  }
};

template <class T>
__device__ __forceinline__ Spread<> unit_key(const Head<T>& head, int row) {
  Spread<> k(head.k(head.rule.qkv, row), head.keys);
  k.normalise(1);
  return k;
}
template <class T>
__device__ __forceinline__ Spread<> unit_query(const Head<T>& head, int row) {
  Spread<> q(head.q(head.rule.qkv, row), head.keys);
  q.normalise(static_cast<float>(head.keys));
  return q;
}

// Moves the memory's columns on, and gives their errors.
__device__ __forceinline__ Four write(Lines& memory, const float* k, Four v, float fade,
                                      float beta) {
  const Four known = memory.dots(k);
#pragma unroll
  for (int line = 0; line < own_lines; ++line) v[line] -= fade * known[line];
  memory.scale(fade);
  memory.add(k, v, beta);
  return v;
}

struct alignas(16) ByColumns {
  Along q, k;
  Across values;
};

template <class T>
__global__ void __launch_bounds__(threads, blocks_at_once) follow(DeltaRule rule) {
  __shared__ ByColumns staged;
  const Sweep<T> s(rule, blockIdx.x);
  if (s.first == s.end) return;
  Lines memory;
  const auto keep = [&](float* stored) {
    s.beside(memory, stored, [](Four& four, float* at) { store_floats(at, four); });
  };
  float* lasting = present(rule.memories)
                       ? s.memory(rule.memories, elements<int32_t>(rule.slots)[s.sequence])
                       : nullptr;
  if (lasting != nullptr && elements<int32_t>(rule.positions)[s.first] > 0) {
    s.beside(memory, lasting,
             [](Four& four, const float* at) { four = load_floats<own_lines>(at); });
  }
  const auto stage = [&](int i, int row) {
    s.stage_along(staged.q[i], unit_query(s, row));
    s.stage_along(staged.k[i], unit_key(s, row));
    s.stage_across(staged.values[i], s.v(rule.qkv, row), s.values);
  };
  s.template run<false>(s.values, stage, [&](int i, int row, float fade, float beta) {
    if (present(rule.states) && s.has_state(row))
      keep(s.memory(rule.states, row / DeltaRule::chunk - 1));
    write(memory, staged.k[i], s.own_part(staged.values[i]), fade, beta);
    s.put(s.out(rule.out, row), memory.dot(staged.q[i]), s.values);
  });
  if (lasting != nullptr) keep(lasting);
}

// Even blocks find the errors again, and odd ones the values' gradients.
template <class T>
__global__ void __launch_bounds__(threads, blocks_at_once)
    sweep_columns(DeltaRuleBackward b, Sheets sheets) {
  __shared__ ByColumns staged;
  const DeltaRule& rule = b.forward;
  const Sweep<T> s(rule, blockIdx.x / 2);
  Lines lines;
  const auto leave = [&](Sheets::Name name, int row, const Four& four) {
    if (lane_index() % line_lanes == 0)
      store_floats(sheets.at(name, row, s.number) + s.first_line + s.line, four);
  };
  if (blockIdx.x % 2 == 0) {
    const auto stage = [&](int i, int row) {
      s.stage_along(staged.k[i], unit_key(s, row));
      s.stage_across(staged.values[i], s.v(rule.qkv, row), s.values);
    };
    return s.template run<false>(s.values, stage, [&](int i, int row, float fade, float beta) {
      leave(Sheets::errors, row,
            write(lines, staged.k[i], s.own_part(staged.values[i]), fade, beta));
    });
  }
  const auto stage = [&](int i, int row) {
    s.stage_along(staged.q[i], unit_query(s, row));
    s.stage_along(staged.k[i], unit_key(s, row));
    s.stage_across(staged.values[i], s.out(b.grad_out, row), s.values);
  };
  s.template run<true>(s.values, stage, [&](int i, int row, float fade, float beta) {
    lines.add(staged.q[i], s.own_part(staged.values[i]));
    Four grad_v = lines.dots(staged.k[i]);
    grad_v *= Four{beta, beta, beta, beta};
    leave(Sheets::grad_v, row, grad_v);
    lines.add(staged.k[i], grad_v, -1);
    lines.scale(fade);
    if (!s.has_state(row)) return;
    float slope = 0;
    s.beside(lines, s.memory(rule.states, row / DeltaRule::chunk - 1),
             [&](Four& four, const float* at) {
               const Four state = load_floats<own_lines>(at);
#pragma unroll
               for (int line = 0; line < own_lines; ++line) slope += four[line] * state[line];
             });
    slope = reduce_lanes<Add>(slope);
    if (lane_index() == 0)
      sheets.slope_parts(row, s.number)[(s.first_line + s.line) / warp_lines] = slope;
  });
}

// Even blocks follow the memory's rows, and odd ones their gradients. Both leave out that a token
// reads what it has just written: that does not fade, and would swamp the gradient of a high rate.
template <class T>
__global__ void __launch_bounds__(threads, blocks_at_once)
    sweep_rows(DeltaRuleBackward b, Sheets sheets) {
  struct alignas(16) ByRows {
    Along grad_out, grad_v, errors;
    Across q, k;
  };
  __shared__ ByRows staged;
  const Sweep<T> s(b.forward, blockIdx.x / 2);
  Lines lines;
  const auto own = [&](float* to, Spread<> unit) {
    unit.for_each([&](float x, int i) {
      if (i / block_lines * block_lines == s.first_line) to[i % block_lines] = x;
    });
  };
  const auto stage = [&](int i, int row) {
    s.stage_along(staged.grad_out[i], {s.out(b.grad_out, row), s.values});
    s.stage_along(staged.grad_v[i], {sheets.at(Sheets::grad_v, row, s.number), s.values});
    s.stage_along(staged.errors[i], {sheets.at(Sheets::errors, row, s.number), s.values});
    own(staged.k[i], unit_key(s, row));
  };
  const auto leave = [&](Sheets::Name name, int row, float dot) {
    s.put(sheets.at(name, row, s.number), dot, s.keys);
  };
  if (blockIdx.x % 2 == 0) {
    return s.template run<false>(s.keys, stage, [&](int i, int row, float fade, float beta) {
      lines.scale(fade);
      leave(Sheets::grad_k_reading, row, -lines.dot(staged.grad_v[i]));
      leave(Sheets::grad_q, row, lines.dot(staged.grad_out[i]));
      lines.add(staged.errors[i], s.own_part(staged.k[i]), beta);
    });
  }
  const auto stage_more = [&](int i, int row) {
    stage(i, row);
    own(staged.q[i], unit_query(s, row));
  };
  s.template run<true>(s.keys, stage_more, [&](int i, int row, float fade, float beta) {
    leave(Sheets::grad_k_writing, row, beta * lines.dot(staged.errors[i]));
    lines.add(staged.grad_out[i], s.own_part(staged.q[i]));
    lines.add(staged.grad_v[i], s.own_part(staged.k[i]), -1);
    lines.scale(fade);
  });
}

// A warp takes a token's key head. In rate_terms it leaves by how much the gradient of the next
// token's rate is less than this one's.
template <class T>
__global__ void __launch_bounds__(threads) collect(DeltaRuleBackward b, Sheets sheets) {
  const DeltaRule& rule = b.forward;
  const auto row = static_cast<int>(grid_thread() / warp_size / rule.key_heads);
  if (row >= elements<int32_t>(rule.offsets)[rule.sequences()]) return;
  const auto group = static_cast<int>(rule.heads() / rule.key_heads);
  const Head<T> first{rule, static_cast<int>(grid_thread() / warp_size % rule.key_heads * group)};
  const auto stretch = static_cast<float>(first.keys);
  Spread<> q(first.q(rule.qkv, row), first.keys), k(first.k(rule.qkv, row), first.keys);
  const float q_factor = q.normalise(stretch), k_factor = k.normalise(1);

  Spread<> grad_q(sheets.all, 0), grad_k(sheets.all, 0);
  for (int number = first.number; number < first.number + group; ++number) {
    const Head<T> head{rule, number};
    const auto sheet = [&](Sheets::Name name, int count) {
      return Spread<>(sheets.at(name, row, number), count);
    };
    const Spread<> of_q = sheet(Sheets::grad_q, head.keys),
                   errors = sheet(Sheets::errors, head.values);
    const Spread<> reading = sheet(Sheets::grad_k_reading, head.keys),
                   writing = sheet(Sheets::grad_k_writing, head.keys);
    Spread<> grad_v = sheet(Sheets::grad_v, head.values);
    const float beta = head.beta(row),
                at_once = beta * errors.dot({head.out(b.grad_out, row), head.values});
#pragma unroll
    for (int n = 0; n < sweep_size / warp_size; ++n) {
      grad_q.values[n] += of_q.values[n] + at_once * k.values[n];
      grad_k.values[n] += reading.values[n] + writing.values[n] + at_once * q.values[n];
    }
    grad_v.for_each([&](float x, int i) {
      if (i < head.values) head.v(b.grad_qkv, row)[i] = static_cast<T>(x);
    });
    const float written = grad_v.dot(errors), drop = q.dot(of_q) + k.dot(reading) - k.dot(writing);
    if (lane_index() != 0) continue;
    elements<T>(b.grad_gates)[row * b.grad_gates.stride + number] =
        static_cast<T>((1 - beta) * written);
    elements<float>(b.rate_terms)[row * b.rate_terms.stride + number] = drop;
  }

  const auto undo_scaling = [&](T* to, Spread<> grad, const Spread<>& unit, float factor,
                                float along) {
    grad.for_each([&](float x, int i) {
      if (i < first.keys) to[i] = static_cast<T>(factor * (x - along * unit.values[i / warp_size]));
    });
  };
  undo_scaling(first.q(b.grad_qkv, row), grad_q, q, q_factor, stretch * q.dot(grad_q));
  undo_scaling(first.k(b.grad_qkv, row), grad_k, k, k_factor, k.dot(grad_k));
}

// A block takes a sequence's head, and a thread a chunk. Each chunk starts from an exact slope, so
// that the differences' errors do not pile up.
template <class T>
__global__ void __launch_bounds__(threads) carry_back_rates(DeltaRuleBackward b, Sheets sheets) {
  const Sweep<T> s(b.forward, blockIdx.x * head_blocks);
  for (int start = s.first + thread_index() * DeltaRule::chunk; start < s.end;
       start += threads * DeltaRule::chunk) {
    float slope = 0;
    for (int part = 0; start > s.first && part * warp_lines < s.values; ++part) {
      slope += sheets.slope_parts(start, s.number)[part];
    }
    for (int64_t row = start; row < lesser(start + DeltaRule::chunk, s.end); ++row) {
      float& term = elements<float>(b.rate_terms)[row * s.heads + s.number];
      // The slope is a multiple of the fading, so below fp32's precision only errors are left.
      const float rate = s.rate(row);
      if (rate < -17) slope = 0;
      const float next = slope - term;
      const float grad = -slope * expf(s.own(s.rule.log_rates)) / (1 + expf(-s.step_input(row)));
      elements<T>(b.grad_gates)[row * b.grad_gates.stride + s.heads + s.number] =
          static_cast<T>(grad);
      elements<float>(b.bias_terms)[row * s.heads + s.number] = grad;
      term = slope * rate;
      slope = next;
    }
  }
}

}  // namespace sweep

void run_sweeps(const Context& context, const kernels::DeltaRule& rule) {
  using namespace sweep;
  launch(context, rule.qkv.dtype == DType::f16 ? follow<__half> : follow<__nv_bfloat16>,
         {rule.sequences() * rule.heads() * head_blocks, sweep::threads}, rule);
}

void run_sweeps(const Context& context, const kernels::DeltaRuleBackward& backward) {
  using namespace sweep;
  const DeltaRule& rule = backward.forward;
  const Sheets sheets{static_cast<float*>(context.workspace), rule.qkv.rows, rule.heads()};
  const int64_t heads = rule.sequences() * rule.heads();
  const auto with = [&]<class T>(T) {
    launch(context, sweep_columns<T>, {2 * heads * head_blocks, sweep::threads}, backward, sheets);
    launch(context, sweep_rows<T>, {2 * heads * head_blocks, sweep::threads}, backward, sheets);
    launch(context, collect<T>, {ceil_div(rule.qkv.rows * rule.key_heads, warps), sweep::threads},
           backward, sheets);
    launch(context, carry_back_rates<T>, {heads, sweep::threads}, backward, sheets);
  };
  if (rule.qkv.dtype == DType::f16) return with(__half{});
  with(__nv_bfloat16{});
}

}  // namespace lockstep::cuda
