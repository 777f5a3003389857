// A block for each row: one pass finds the softmax's maximum and sum, and a second writes the
// gradient. In between, as much of the row as fits waits in shared memory.
#include <cfloat>

#include "kernels/cuda/simt/access.cuh"
#include "kernels/row_losses.h"
#include "kernels/whole_softmax.h"

namespace lockstep::cuda {
namespace {

constexpr int most_threads = 512;
constexpr int blocks_at_once = 2;  // on a multiprocessor, so that one reads while another writes
constexpr int loads_in_flight = 4;

// Overwrites the columns of a chunk that are padding.
template <size_t n>
__device__ __forceinline__ void fill_padding(std::array<float, n>& values, int classes_left,
                                             float filler) {
  constexpr int width = n;
  if (classes_left >= width) return;
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (e >= classes_left) values[e] = filler;
  }
}

// The sum of exp(x - top) over the values seen so far, `top` being the greatest.
struct RunningNormalizer {
  float top = -FLT_MAX;  // finite, so that a logit of -infinity weighs 0
  float sum = 0;

  __device__ float weight(float x) const { return fast_exp2((x - top) * log2_e); }
  __device__ void raise(float new_top) {
    sum *= fast_exp2((top - new_top) * log2_e);
    top = new_top;
  }
  template <size_t n>
  __device__ __forceinline__ void add(const std::array<float, n>& values) {
    float greatest = top;
    for (const float x : values) greatest = fmaxf(greatest, x);
    raise(greatest);
    for (const float x : values) sum += weight(x);
  }
};

// A thread touches only its own chunks, in the row and in the cache, so neither needs a barrier.
template <class Access>
__global__ void __launch_bounds__(most_threads, blocks_at_once)
    cross_entropy(kernels::CrossEntropy k, int cached_chunks) {
  using Bits = typename Access::Bits;
  constexpr int width = Access::width;
  Bits* cache = dynamic_shared<Bits>();
  const int64_t start = block_index() * k.logits.cols;
  const int chunks = static_cast<int>(k.logits.cols / width);
  const int classes = static_cast<int>(k.classes);
  const int label = elements<int32_t>(k.labels)[block_index()];
  if (label == kernels::padding_label) {
    if (thread_index() == 0) elements<float>(k.losses)[block_index()] = 0;
    if (!present(k.grad_scale)) return;
    for (int chunk = thread_index(); chunk < chunks; chunk += block_threads()) {
      Access::store(k.logits, start + chunk * width, {});
    }
    return;
  }

  const auto for_own_chunks = [&](auto fetch, auto visit) {
    for (int first = thread_index(); first < chunks; first += loads_in_flight * block_threads()) {
      Bits bits[loads_in_flight] = {};
#pragma unroll
      for (int i = 0; i < loads_in_flight; ++i) {
        const int chunk = first + i * block_threads();
        if (chunk < chunks) bits[i] = fetch(chunk);
      }
#pragma unroll
      for (int i = 0; i < loads_in_flight; ++i) {
        const int chunk = first + i * block_threads();
        if (chunk < chunks) visit(chunk, bits[i]);
      }
    }
  };
  const auto from_row = [&](int chunk) { return Access::fetch(k.logits, start + chunk * width); };
  const auto from_cache = [&](int chunk) {
    return chunk < cached_chunks ? load_aligned<Bits>(cache + chunk) : from_row(chunk);
  };

  const bool holds_label = label / width % block_threads() == thread_index();
  const float label_logit = holds_label ? load_element(k.logits, start + label) : 0;
  RunningNormalizer softmax;
  for_own_chunks(from_row, [&](int chunk, Bits bits) {
    if (chunk < cached_chunks) store_aligned(cache + chunk, bits);
    auto values = Access::widen(bits);
    fill_padding(values, classes - chunk * width, -INFINITY);
    softmax.add(values);
  });
  softmax.raise(over_block<Max>(softmax.top));
  softmax.sum = over_block<Add>(softmax.sum);
  if (holds_label) {
    elements<float>(k.losses)[block_index()] = softmax.top - label_logit + logf(softmax.sum);
  }
  if (!present(k.grad_scale)) return;

  const float grad_scale = elements<float>(k.grad_scale)[k.grad_scale.rows > 1 ? block_index() : 0];
  const float scale = grad_scale / softmax.sum;
  for_own_chunks(from_cache, [&](int chunk, Bits bits) {
    auto values = Access::widen(bits);
    for (float& x : values) x = softmax.weight(x) * scale;
    if (chunk == label / width) {
#pragma unroll
      for (int e = 0; e < width; ++e) values[e] -= e == label % width ? grad_scale : 0;
    }
    fill_padding(values, classes - chunk * width, 0);
    Access::store(k.logits, start + chunk * width, values);
  });
}

// Whether a logit of a chunk keeps the label's, `own`, from being the first greatest.
template <size_t n>
__device__ __forceinline__ bool beats(const std::array<float, n>& values, int col, int classes,
                                      int label, float own) {
  bool beaten = false;
#pragma unroll
  for (int e = 0; e < static_cast<int>(n); ++e) {
    beaten |= col + e < label ? values[e] >= own : col + e < classes && values[e] > own;
  }
  return beaten;
}

// Only evaluation asks for hits, so they have a pass of their own and cost training no registers.
template <class Access>
__global__ void __launch_bounds__(most_threads) find_hits(kernels::CrossEntropy k) {
  const int64_t start = block_index() * k.logits.cols;
  const int classes = static_cast<int>(k.classes);
  const int label = elements<int32_t>(k.labels)[block_index()];
  const float own = load_element(k.logits, start + greater(label, 0));
  float beaten = label == kernels::padding_label ? 1 : 0;
  for (int col = thread_index() * Access::width; col < classes;
       col += block_threads() * Access::width) {
    if (beats(Access::load(k.logits, start + col), col, classes, label, own)) beaten = 1;
  }
  beaten = over_block<Max>(beaten);
  if (thread_index() == 0) elements<float>(k.hits)[block_index()] = 1 - beaten;
}

template <class Access>
__global__ void __launch_bounds__(most_threads) summarise_logits(kernels::SummariseLogits k) {
  using Summary = kernels::SummariseLogits;
  const int64_t start = block_index() * k.logits.cols;
  const int classes = static_cast<int>(k.classes);
  const int label = elements<int32_t>(k.labels)[block_index()] - static_cast<int>(k.first_class);
  const bool is_own = label >= 0 && label < classes;
  const float own = is_own ? load_element(k.logits, start + label) : 0;
  float beaten = is_own ? 0 : 1;
  RunningNormalizer softmax;
  for (int col = thread_index() * Access::width; col < classes;
       col += block_threads() * Access::width) {
    auto values = Access::load(k.logits, start + col);
    if (beats(values, col, classes, label, own)) beaten = 1;
    fill_padding(values, classes - col, -INFINITY);
    softmax.add(values);
  }
  softmax.raise(over_block<Max>(softmax.top));
  softmax.sum = over_block<Add>(softmax.sum);
  beaten = over_block<Max>(beaten);
  if (thread_index() != 0) return;
  float* summary = elements<float>(k.summary) + block_index() * Summary::columns;
  summary[Summary::greatest] = softmax.top;
  summary[Summary::exponentials] = softmax.sum;
  summary[Summary::label_logit] = own;
  summary[Summary::label_leads] = 1 - beaten;
}

template <class Access>
__global__ void __launch_bounds__(most_threads) split_cross_entropy(kernels::SplitCrossEntropy k) {
  const int64_t row = block_index(), start = row * k.own.logits.cols;
  const int label = elements<int32_t>(k.own.labels)[row];
  const bool is_padding = label == kernels::padding_label;
  const kernels::WholeSoftmax whole(k, row);
  if (thread_index() == 0) {
    elements<float>(k.own.losses)[row] = is_padding ? 0 : whole.loss();
    if (present(k.own.hits)) elements<float>(k.own.hits)[row] = is_padding ? 0 : whole.hit;
  }
  if (!present(k.own.grad_scale)) return;

  const float grad_scale = elements<float>(k.own.grad_scale)[k.own.grad_scale.rows > 1 ? row : 0];
  const float scale = grad_scale / whole.exponentials;
  const int classes = is_padding ? 0 : static_cast<int>(k.own.classes);
  const int own_label = label - static_cast<int>(k.first_class);
  for (int col = thread_index() * Access::width; col < k.own.logits.cols;
       col += block_threads() * Access::width) {
    auto values = Access::load(k.own.logits, start + col);
#pragma unroll
    for (int e = 0; e < Access::width; ++e) {
      values[e] = fast_exp2((values[e] - whole.greatest) * log2_e) * scale -
                  (col + e == own_label ? grad_scale : 0);
    }
    fill_padding(values, classes - col, 0);
    Access::store(k.own.logits, start + col, values);
  }
}

template <class Access>
int threads_for_row(const Tensor& logits) {
  return threads_for(ceil_div(logits.cols / Access::width, loads_in_flight), most_threads);
}

// A warp for each row.
__global__ void __launch_bounds__(warp_size) pointwise_loss(kernels::PointwiseLoss k) {
  const int64_t row = block_index(), start = row * k.logits.cols;
  const bool is_padding = elements<int32_t>(k.labels)[row] == kernels::padding_label;
  const float grad_scale = present(k.grad_scale) ? *elements<float>(k.grad_scale) : 0;
  float total = 0;
  for (int col = thread_index(); col < k.logits.cols; col += warp_size) {
    kernels::LossAndSlope term{};
    if (col < k.classes() && !is_padding) {
      term = pointwise_term(k, row, col, load_element(k.logits, start + col));
      term.slope *= grad_scale;
    }
    total += term.loss;
    if (present(k.grad_scale)) store_element(k.logits, start + col, term.slope);
  }
  total = reduce_lanes<Add>(total);
  if (thread_index() == 0) elements<float>(k.losses)[row] = total;
}

// A warp for each pair.
__global__ void __launch_bounds__(warp_size) pairwise_loss(kernels::PairwiseLoss k) {
  const kernels::RankedPair pair(k, block_index());
  double difference = 0;
  for (int token = pair.first + thread_index(); token < pair.end; token += warp_size) {
    difference += pair.term(token);
  }
  pair.finish(reduce_lanes<Add>(difference), thread_index() == 0, thread_index(), warp_size);
}

}  // namespace

void run(const Context& context, const kernels::PointwiseLoss& loss) {
  launch(context, pointwise_loss, {loss.logits.rows, warp_size}, loss);
}

void run(const Context& context, const kernels::PairwiseLoss& loss) {
  launch(context, pairwise_loss, {loss.labels.rows, warp_size}, loss);
}

void run(const Context& context, const kernels::CrossEntropy& loss) {
  // Leaves room for the reductions' shared memory, and for the 1 KiB that CUDA takes of a block's.
  const int64_t cache_bytes = context.hardware.shared_bytes / blocks_at_once - 2048;
  with_access(context, {loss.logits}, [&]<class Access>(Access) {
    constexpr int64_t chunk_bytes = sizeof(typename Access::Bits);
    const int64_t chunks = loss.logits.cols / Access::width;
    const bool caches = loss.grad_scale && !context.plain;
    const int64_t cached = caches ? lesser(chunks, cache_bytes / chunk_bytes) : 0;
    const int threads = threads_for_row<Access>(loss.logits);
    if (loss.hits) launch(context, find_hits<Access>, {loss.logits.rows, threads}, loss);
    launch(context, cross_entropy<Access>, {loss.logits.rows, threads, cached * chunk_bytes}, loss,
           static_cast<int>(cached));
  });
}

void run(const Context& context, const kernels::SummariseLogits& summarise) {
  with_access(context, {summarise.logits}, [&]<class Access>(Access) {
    launch(context, summarise_logits<Access>,
           {summarise.logits.rows, threads_for_row<Access>(summarise.logits)}, summarise);
  });
}

void run(const Context& context, const kernels::SplitCrossEntropy& loss) {
  with_access(context, {loss.own.logits}, [&]<class Access>(Access) {
    launch(context, split_cross_entropy<Access>,
           {loss.own.logits.rows, threads_for_row<Access>(loss.own.logits)}, loss);
  });
}

}  // namespace lockstep::cuda
