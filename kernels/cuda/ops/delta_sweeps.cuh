#pragma once

#include "kernels/cuda/runtime/workspace.h"
#include "kernels/cuda/simt/access.cuh"
#include "kernels/cuda/simt/warpgroup.cuh"

// A sweep takes a head's tokens in turn, and changes a matrix like the memory by each. Its lines,
// which are columns or else rows, do not depend on each other. Eight lanes share four lines, so a
// sum along a line stays within a warp.
namespace lockstep::cuda::sweep {

inline constexpr int line_lanes = 8;
inline constexpr int own_lines = 4;
inline constexpr int warp_lines = warp_size / line_lanes * own_lines;
inline constexpr int warps = 4;
inline constexpr int threads = warps * warp_size;
// On a multiprocessor. Only Hopper's code fits in the registers of four.
inline constexpr int blocks_at_once = warpgroup::compiled ? 4 : 3;
inline constexpr int block_lines = warps * warp_lines;
inline constexpr int head_blocks = sweep_size / block_lines;
inline constexpr int staged_rows = 16;  // in shared memory at once
static_assert(head_blocks * warps == sweep_warps && kernels::DeltaRule::chunk % staged_rows == 0);

using Four = Floats<own_lines>;
using Along = float[staged_rows][sweep_size];    // vectors that run along the lines
using Across = float[staged_rows][block_lines];  // a number for each of the block's lines

// A thread's part of the matrix. Its i-th elements lie at place(i) along its four lines.
struct Lines {
  static constexpr int count = sweep_size / line_lanes;
  Four at[count] = {};

  static __device__ __forceinline__ int place(int i) {
    return (i / 4 * line_lanes + lane_index() % line_lanes) * 4 + i % 4;
  }
  // visit(its four elements at a place, the vector's there)
  template <class Visit>
  __device__ __forceinline__ void for_each(const float* vector, Visit visit) {
#pragma unroll
    for (int i = 0; i < count; i += 4) {
      const auto entries = load_floats<4>(vector + place(i));
#pragma unroll
      for (int e = 0; e < 4; ++e) visit(at[i + e], entries[e]);
    }
  }

  __device__ __forceinline__ void scale(float factor) {
#pragma unroll
    for (Four& four : at) four *= Four{factor, factor, factor, factor};
  }
  // Adds the vector to each line, times the line's factor and `scale`.
  __device__ __forceinline__ void add(const float* vector, Four factors, float scale = 1) {
    factors *= Four{scale, scale, scale, scale};
    for_each(vector, [&](Four& four, float entry) {
#pragma unroll
      for (int line = 0; line < own_lines; ++line)
        four[line] = fmaf(entry, factors[line], four[line]);
    });
  }

  // Each line's dot product with the vector.
  __device__ __forceinline__ Four dots(const float* vector) {
    Four sums = own_dots(vector);
#pragma unroll
    for (float& sum : sums) sum = reduce_lanes<Add, line_lanes>(sum);
    return sums;
  }
  // The same for the line lane % 4 alone, which takes a third of the shuffles.
  __device__ __forceinline__ float dot(const float* vector) {
    const Four sums = own_dots(vector);
    const auto halve = [](float low, float high, int distance) {
      const bool is_high = (lane_index() & distance) != 0;
      return (is_high ? high : low) + __shfl_xor_sync(0xffffffff, is_high ? low : high, distance);
    };
    const float low = halve(sums[0], sums[1], 1), high = halve(sums[2], sums[3], 1);
    const float sum = halve(low, high, 2);
    return sum + __shfl_xor_sync(0xffffffff, sum, 4);
  }

 private:
  __device__ __forceinline__ Four own_dots(const float* vector) {
    Four sums{};
    for_each(vector, [&](Four& four, float entry) {
#pragma unroll
      for (int line = 0; line < own_lines; ++line) sums[line] = fmaf(entry, four[line], sums[line]);
    });
    return sums;
  }
};

// A warp's copy of a vector: a lane has every 32nd element, and zeros past the end.
template <int size = sweep_size>
struct Spread {
  Floats<size / warp_size> values;

  template <class T>
  __device__ __forceinline__ Spread(const T* from, int count) {
    for_each([&](float& x, int i) { x = i < count ? static_cast<float>(from[i]) : 0; });
  }
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int n = 0; n < size / warp_size; ++n) visit(values[n], n * warp_size + lane_index());
  }
  __device__ __forceinline__ float dot(const Spread& other) const {
    float sum = 0;
#pragma unroll
    for (int n = 0; n < size / warp_size; ++n) sum += values[n] * other.values[n];
    return reduce_lanes<Add>(sum);
  }
  // Scales it to the length 1 / sqrt(stretch), and gives the factor.
  __device__ __forceinline__ float normalise(float stretch) {
    const float factor = fast_reciprocal_root(stretch * (dot(*this) + 1e-6f));
    for (float& x : values) x *= factor;
    return factor;
  }
};

// Where a head's numbers are.
template <class T>
struct Head {
  const kernels::DeltaRule& rule;
  int number;
  int keys = static_cast<int>(rule.key_size);
  int values = static_cast<int>(rule.value_size());
  int heads = static_cast<int>(rule.heads());
  int key_heads = static_cast<int>(rule.key_heads);
  int key_head = number / (heads / key_heads);

  __device__ __forceinline__ T* q(const Tensor& qkv, int64_t row) const {
    return elements<T>(qkv) + row * qkv.stride + key_head * keys;
  }
  __device__ __forceinline__ T* k(const Tensor& qkv, int64_t row) const {
    return q(qkv, row) + key_heads * keys;
  }
  __device__ __forceinline__ T* v(const Tensor& qkv, int64_t row) const {
    return out(qkv, row) + 2 * key_heads * keys;
  }
  __device__ __forceinline__ T* out(const Tensor& all, int64_t row) const {
    return elements<T>(all) + row * all.stride + number * values;
  }
  __device__ __forceinline__ float* memory(const Tensor& all, int64_t row) const {
    return elements<float>(all) + row * all.stride + int64_t{number} * keys * values;
  }

  __device__ __forceinline__ float own(const Tensor& of_heads, int64_t offset = 0) const {
    return static_cast<float>(elements<T>(of_heads)[offset + number]);
  }
  __device__ __forceinline__ float beta(int64_t row) const {
    return 1 / (1 + expf(-own(rule.gates, row * rule.gates.stride)));
  }
  __device__ __forceinline__ float step_input(int64_t row) const {
    return own(rule.gates, row * rule.gates.stride + heads) + own(rule.step_biases);
  }
  // The logarithm of what the memory fades by.
  __device__ __forceinline__ float rate(int64_t row) const {
    const float x = step_input(row);
    return -expf(own(rule.log_rates)) * (fmaxf(x, 0) + log1pf(expf(-fabsf(x))));
  }
};

// A block's work: some lines of one head of one sequence.
template <class T>
class Sweep : public Head<T> {
 public:
  int sequence, first, end;
  int first_line;  // of the block's
  int line;        // the thread's first, among those

  __device__ __forceinline__ Sweep(const kernels::DeltaRule& whole, unsigned block)
      : Head<T>{whole, static_cast<int>(block / head_blocks % whole.heads())},
        sequence(static_cast<int>(block / head_blocks / whole.heads())),
        first(elements<int32_t>(whole.offsets)[sequence]),
        end(elements<int32_t>(whole.offsets)[sequence + 1]),
        first_line(static_cast<int>(block % head_blocks * block_lines)),
        line(thread_index() / line_lanes * own_lines) {}

  __device__ __forceinline__ Four own_part(const float* across) const {
    return load_floats<own_lines>(across + line);
  }
  // Of the block's lines, where there are so many in all.
  template <class From>
  __device__ __forceinline__ void stage_across(float* to, const From* from, int lines) const {
    Spread<block_lines>(from + first_line, lines - first_line).for_each([&](float x, int i) {
      to[i] = x;
    });
  }
  static __device__ __forceinline__ void stage_along(float* to, Spread<> vector) {
    vector.for_each([&](float x, int i) { to[i] = x; });
  }
  // Writes what Lines::dot gave.
  template <class To>
  __device__ __forceinline__ void put(To* across, float dot, int lines) const {
    const int at = first_line + line + lane_index() % line_lanes;
    if (lane_index() % line_lanes < own_lines && at < lines) across[at] = static_cast<To>(dot);
  }
  // Where the lines are the memory's columns: visit(four elements, their address in a stored one).
  template <class Visit>
  __device__ __forceinline__ void beside(Lines& lines, float* stored, Visit visit) const {
    if (first_line + line >= this->values) return;
#pragma unroll
    for (int i = 0; i < Lines::count; ++i) {
      if (Lines::place(i) < this->keys)
        visit(lines.at[i], stored + Lines::place(i) * this->values + first_line + line);
    }
  }
  __device__ __forceinline__ bool has_state(int row) const {
    return row > first && (row - first) % kernels::DeltaRule::chunk == 0;
  }

  // Warps call stage(i, row) to put some rows in shared memory. Those that have lines then call
  // step(i, row, fade, beta) for each.
  template <bool backwards, class Stage, class Step>
  __device__ __forceinline__ void run(int lines, Stage stage, Step step) const {
    __shared__ float fades[staged_rows], betas[staged_rows];
    const int warp = uniform_warp_index();
    const int stagings = first_line < lines ? (end - first + staged_rows - 1) / staged_rows : 0;
    for (int n = 0; n < stagings; ++n) {
      const int start = first + (backwards ? stagings - 1 - n : n) * staged_rows;
      const int rows = lesser(end - start, staged_rows);
      __syncthreads();  // the last rows have been read
#pragma unroll
      for (int i = 0; i < staged_rows; i += warps) {
        stage(i + warp, start + lesser(i + warp, rows - 1));
      }
      if (thread_index() < rows) {
        fades[thread_index()] = expf(this->rate(start + thread_index()));
        betas[thread_index()] = this->beta(start + thread_index());
      }
      __syncthreads();
      if (first_line + warp * warp_lines >= lines) continue;
#pragma unroll 1
      for (int turn = 0; turn < rows; ++turn) {
        const int i = backwards ? rows - 1 - turn : turn;
        step(i, start + i, fades[i], betas[i]);
      }
    }
  }
};

}  // namespace lockstep::cuda::sweep
