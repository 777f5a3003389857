#include "kernels/cuda/simt/access.cuh"

namespace lockstep::cuda {
namespace {

// Without a count of blocks, ptxas aims at 32 registers and spills on sm_100.
template <class Access>
__global__ void __launch_bounds__(elementwise_threads, 4) add_bias_to_rows(kernels::AddBias k) {
  for_each_chunk<Access::width>(k.x.rows, k.x.cols, [&](int64_t row, int64_t col) {
    auto values = Access::load(k.x, row * k.x.cols + col);
    values += Access::load(k.bias, col);
    Access::store(k.out, row * k.x.cols + col, values);
  });
}

// A warp takes one query and head. Heads lie end to end, so its index times a head's share of the
// columns finds it in any tensor.
struct RelativeHead {
  int64_t row, first_col, place;

  __device__ RelativeHead(const kernels::RelativeBias& k, int64_t index)
      : row(index / k.heads),
        first_col(index % k.heads * k.head_size()),
        place(elements<int32_t>(k.places)[row]) {}

  __device__ bool has_same_type(const kernels::RelativeBias& k, int entry) const {
    const int32_t* types = elements<int32_t>(k.types);
    return types[lesser(greater(place - k.reach + entry, 0), k.types.rows - 1)] == types[place];
  }
  __device__ float segment_difference(const kernels::RelativeBias& k, int i) const {
    return load_element(k.segments, k.q.cols + first_col + i) -
           load_element(k.segments, first_col + i);
  }
};

__global__ void __launch_bounds__(elementwise_threads, 4) relative_bias(kernels::RelativeBias k) {
  const int64_t index = grid_thread() / warp_size;
  if (index >= k.q.rows * k.heads) return;
  const RelativeHead head(k, index);
  const int64_t size = k.head_size(), entries = k.entries();

  float by_segment = 0;
  for (int i = lane_index(); i < size; i += warp_size) {
    by_segment += load_element(k.q, index * size + i) * head.segment_difference(k, i);
  }
  by_segment = reduce_lanes<Add>(by_segment);

  for (int entry = lane_index(); entry < entries; entry += warp_size) {
    const float score = load_element(k.by_distance, index * (entries + 1) + entry) +
                        (head.has_same_type(k, entry) ? 0 : by_segment);
    const bool hidden = k.blind && entry == k.reach;
    elements<float>(k.out)[index * entries + entry] =
        hidden ? kernels::RelativeBias::hidden : k.scale * score;
  }
}

__global__ void __launch_bounds__(elementwise_threads)
    relative_bias_backward(kernels::RelativeBiasBackward b) {
  const kernels::RelativeBias& k = b.forward;
  const int64_t index = grid_thread() / warp_size;
  if (index >= k.q.rows * k.heads) return;
  const RelativeHead head(k, index);
  const int64_t size = k.head_size(), entries = k.entries(), width = k.q.cols;

  float across = 0;
  for (int entry = lane_index(); entry <= entries; entry += warp_size) {
    const float grad =
        entry < entries ? k.scale * elements<float>(b.grad_out)[index * entries + entry] : 0;
    store_element(b.grad_by_distance, index * (entries + 1) + entry, grad);
    across += head.has_same_type(k, entry) ? 0 : grad;
  }
  across = reduce_lanes<Add>(across);

  for (int i = lane_index(); i < size; i += warp_size) {
    store_element(b.grad_q, index * size + i, across * head.segment_difference(k, i));
    const float share = across * load_element(k.q, index * size + i);
    const int64_t first = head.row * 2 * width + head.first_col;
    store_element(b.grad_segments, first + i, -share);
    store_element(b.grad_segments, first + width + i, share);
  }
}

Grid warp_for_each_head(const kernels::RelativeBias& k) {
  return {ceil_div(k.q.rows * k.heads * warp_size, elementwise_threads), elementwise_threads};
}

}  // namespace

void run(const Context& context, const kernels::AddBias& add) {
  with_access(context, {add.x, add.bias, add.out}, [&]<class Access>(Access) {
    launch(context, add_bias_to_rows<Access>,
           elementwise_grid(context, add.x.count() / Access::width), add);
  });
}

void run(const Context& context, const kernels::RelativeBias& bias) {
  launch(context, relative_bias, warp_for_each_head(bias), bias);
}

void run(const Context& context, const kernels::RelativeBiasBackward& backward) {
  launch(context, relative_bias_backward, warp_for_each_head(backward.forward), backward);
}

}  // namespace lockstep::cuda
