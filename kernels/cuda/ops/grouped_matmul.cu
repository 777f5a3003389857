// cuBLASLt has no grouped product, and one small expert does not fill a GPU.
#include "kernels/cuda/ops/matmul.h"
#include "kernels/cuda/simt/access.cuh"
#include "kernels/cuda/simt/pipeline.cuh"

namespace lockstep::cuda {
namespace grouped {

constexpr int warpgroups = 2;
constexpr int tile_rows = warpgroups * warpgroup_rows, tile_cols = 256, step_terms = panel_cols;
constexpr int stages = 4;

// A block's work. Its operands begin at these rows, and at the columns `row` and `col` or else 0.
struct Tile {
  int a_row, b_row;
  int row, col;  // in the group's result
  int rows;      // from `row` to that result's end
  int depth;
  int64_t out_row;
};

template <class Element, bool transpose_a, bool transpose_b>
struct Form {
  using T = Element;
  static constexpr int warp_rows = 16;
  using Result = Accumulator<Form, tile_cols>;

  struct Stage {
    std::conditional_t<transpose_a, Panels<step_terms, tile_rows>, Panels<tile_rows, step_terms>> a;
    std::conditional_t<transpose_b, Panels<tile_cols, step_terms>, Panels<step_terms, tile_cols>> b;
  };
  struct Shared {
    Stage stream[stages];
    Tile tiles[2];
    RingBarriers<2> tile_barriers;
    RingBarriers<stages> stream_barriers;
  };

  CUtensorMap a, b;
  Tensor out, offsets;
  int groups, depth, matrix_rows, across;
  bool accumulate;

  explicit Form(const kernels::GroupedMatmul& k)
      : a(row_map(k.all.a, k.all.a.cols, transpose_a ? step_terms : tile_rows)),
        b(row_map(k.all.b, k.all.b.cols, transpose_b ? tile_cols : step_terms)),
        out(k.all.out),
        offsets(k.offsets),
        groups(static_cast<int>(k.groups())),
        depth(static_cast<int>(k.all.a.cols)),
        matrix_rows(static_cast<int>((transpose_a ? out : k.all.b).rows / groups)),
        across(static_cast<int>(ceil_div(out.cols, tile_cols))),
        accumulate(k.all.accumulate) {}

  // As in attention, group g has the strips of tiles from offset / tile_rows + g on.
  int64_t tiles() const {
    return across * (transpose_a ? groups * ceil_div(matrix_rows, tile_rows)
                                 : out.rows / tile_rows + groups);
  }
  __device__ __forceinline__ Tile find(int number) const {
    const int32_t* starts = elements<int32_t>(offsets);
    const int strip = number / across, col = number % across * tile_cols;
    if constexpr (transpose_a) {
      const int down = (matrix_rows + tile_rows - 1) / tile_rows;
      const int group = strip / down, row = strip % down * tile_rows, first = starts[group];
      return {first,
              first,
              row,
              col,
              matrix_rows - row,
              starts[group + 1] - first,
              int64_t{group} * matrix_rows + row};
    } else {
      int group = 0;
      for (int beyond = groups; beyond - group > 1;) {
        const int middle = (group + beyond) / 2;
        const bool is_reached = starts[middle] / tile_rows + middle <= strip;
        group = is_reached ? middle : group;
        beyond = is_reached ? beyond : middle;
      }
      const int row = (strip - group - starts[group] / tile_rows) * tile_rows,
                first = starts[group] + row;
      return {first, group * matrix_rows, row, col, starts[group + 1] - first, depth, first};
    }
  }

  __device__ __forceinline__ void start_loading(Stage& to, const Tile& tile, int term,
                                                bulk::Barrier& barrier) const {
    if constexpr (transpose_a) {
      to.a.start_loading(a, tile.a_row + term, tile.depth - term, 0, barrier, tile.row);
    } else {
      to.a.start_loading(a, tile.a_row, tile.rows, 0, barrier, term);
    }
    if constexpr (transpose_b) {
      to.b.start_loading(b, tile.b_row + tile.col, matrix_rows - tile.col, 0, barrier, term);
    } else {
      to.b.start_loading(b, tile.b_row + term, tile.depth - term, 0, barrier, tile.col);
    }
  }

  static __device__ __forceinline__ void start_product(Result& sums, const Stage& from, int row) {
    warpgroup::open_batch();
#pragma unroll
    for (int k = 0; k < step_terms; k += 16) {
      warpgroup::multiply<T, tile_cols, true, !transpose_b, !transpose_a>(
          sums.tiles[0], transpose_a ? from.a.described(k, row) : from.a.described(row, k),
          transpose_b ? from.b.described(0, k) : from.b.described(k, 0));
    }
    warpgroup::close_batch();
  }

  template <class Out>
  __device__ __forceinline__ Region<Out> region(const Tile& tile, int row) const {
    return {elements<Out>(out) + (tile.out_row + row) * out.stride + tile.col, out.stride,
            tile.rows - row, static_cast<int>(out.cols) - tile.col};
  }

  // visit(the address of two neighbours in fp32, the first, the second), for those that exist.
  template <class Visit>
  static __device__ __forceinline__ void for_each_pair(Result& sums, const Region<float>& at,
                                                       Visit visit) {
    for_each_row<Form>([&](int r) {
      float* own = at.first + row_of(r) * at.stride + column_of(0);
      const auto within = [&](int cols) {
#pragma unroll
        for (int j = 0; j < tile_cols / row_lanes; j += 2) {
          if (column_offset(j) < cols) visit(own + column_offset(j), sums(r, j), sums(r, j + 1));
        }
      };
      // A thread has few predicates, and so few conditional loads in flight.
      if (row_of(r) < at.rows) at.cols >= tile_cols ? within(tile_cols) : within(at.cols);
    });
  }

  __device__ __forceinline__ void work(Shared& shared, Ring<stages>& stream, const Tile& tile,
                                       int row) const {
    const int steps = (tile.depth + step_terms - 1) / step_terms, group_row = row & -warpgroup_rows;
    if (group_row >= tile.rows) return stream.skip(steps);
    Result sums{};
    pin(sums);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int slot = stream.take();
      start_product(sums, shared.stream[slot], group_row);
      warpgroup::wait_for_batches<1>();
      if (step > 0) stream.release(previous);
      previous = slot;
    }
    finish(sums);
    if (steps > 0) stream.release(previous);
    if constexpr (transpose_a) {
      // All loads come first, so that they wait for memory together.
      if (accumulate) {
        for_each_pair(sums, region<float>(tile, row), [](const float* at, float& x, float& y) {
          const auto earlier = load_aligned<float2>(at);
          x += earlier.x, y += earlier.y;
        });
      }
      for_each_pair(sums, region<float>(tile, row), [](float* at, float x, float y) {
        store_aligned(at, float2{x, y});
      });
    } else {
      store_rows(
          sums, [](int) { return 1.0f; }, region<T>(tile, row));
    }
  }
};

template <class F>
__global__ void __launch_bounds__(pipeline_threads(warpgroups), 1)
    multiply_groups(const __grid_constant__ F form, unsigned count) {
  if constexpr (warpgroup::compiled) {
    auto& shared = *reinterpret_cast<typename F::Shared*>(warpgroup::aligned_shared());
    if (thread_index() == 0) {
      shared.tile_barriers.set_up(warpgroups);
      shared.stream_barriers.set_up(warpgroups);
    }
    __syncthreads();

    Ring tiles(shared.tile_barriers);
    Ring stream(shared.stream_barriers);
    const auto announce = [&](const Tile& tile) {
      const int slot = tiles.claim();
      if (lane_index() == 0) shared.tiles[slot] = tile;
      tiles.fill(slot, 0, [](bulk::Barrier&) {});
    };
    const auto load = [&] {
      for (TileQueue queue(count); !queue.is_empty(); queue.advance()) {
        const Tile tile = form.find(static_cast<int>(queue.tile()));
        if (tile.rows <= 0) continue;
        queue.ask();
        announce(tile);
#pragma unroll 1
        for (int term = 0; term < tile.depth; term += step_terms) {
          const int slot = stream.claim();
          stream.fill(slot, sizeof(typename F::Stage), [&](bulk::Barrier& barrier) {
            form.start_loading(shared.stream[slot], tile, term, barrier);
          });
        }
      }
      announce({});
    };
    take_roles<warpgroups>(load, [&](int warp) {
      for (int slot = tiles.take(); shared.tiles[slot].rows > 0; slot = tiles.take()) {
        const Tile tile = shared.tiles[slot];
        tiles.release(slot);
        form.work(shared, stream, tile, warp * F::warp_rows);
      }
    });
  }
}

template <class F>
void launch_form(const Context& context, const kernels::GroupedMatmul& k) {
  const F form(k);
  launch(context, multiply_groups<F>,
         pipeline_grid<typename F::Shared>(context, form.tiles(), warpgroups), form,
         static_cast<unsigned>(form.tiles()));
}

}  // namespace grouped

void run_hopper(const Context& context, const kernels::GroupedMatmul& k) {
  using namespace grouped;
  const auto with = [&]<class T>(T) {
    if (k.all.transpose_a) return launch_form<Form<T, true, false>>(context, k);
    if (k.all.transpose_b) return launch_form<Form<T, false, true>>(context, k);
    launch_form<Form<T, false, false>>(context, k);
  };
  if (k.all.a.dtype == DType::f16) return with(__half{});
  with(__nv_bfloat16{});
}

}  // namespace lockstep::cuda
