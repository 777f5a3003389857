#include "core/error.h"
#include "graph/backward.h"
#include "ops/ops.h"
#include "ops/recurrent.h"

namespace lockstep::ops {
namespace {

// Some neighbouring columns of a value.
struct Part {
  Value value;
  int64_t first = 0;
  int64_t cols = 0;

  Tensor of(const Tensor& whole) const { return whole.slice_cols(first, cols); }
  Tensor read(Frame& f) const { return of(f.read(value)); }
  Tensor write(Frame& f) const { return of(f.write(value)); }
  Part in(Value other) const { return {other, first, cols}; }
};

struct Operands {
  Part q;
  Part k;
  Part v;
};

// What self-attention and cross-attention share.
class Attend {
 public:
  Attend(Graph& graph, const std::string& name, const Operands& in, Value key_boundaries,
         Extent longest_key, const AttentionOptions& options)
      : in_(in), key_boundaries_(key_boundaries), longest_key_(longest_key), options_(options) {
    const Rows rows = graph[in.q.value].rows;
    y_ = graph.activation(name, rows, in.q.cols,
                          graph.mesh().tensor > 1 ? ColumnLayout::split : ColumnLayout::whole);
    log_sum_exp_ = graph.add_value({name + ".lse", DType::f32, rows, options.heads});
    if (!options.bias) return;
    bias_is_shared_ = !graph[options.bias].rows.extent;
    bias_terms_ =
        graph.add_value({name + ".bias.grad", DType::f32, rows, graph[options.bias].cols});
  }

  Value result() const { return y_; }
  kernels::Attention forward(Frame& f) const {
    return kernel(f, f.write(y_), f.write(log_sum_exp_));
  }

  void add_derivative(Backward& backward, const Operands& grads) const {
    // The kernel gives the bias's gradient query by query.
    const Backward::Target shared =
        bias_is_shared_ ? backward.onto(options_.bias) : Backward::Target{};
    if (options_.bias && !bias_is_shared_) backward.pass(options_.bias, bias_terms_);
    backward.add([*this, grads, shared, dy = backward.of(y_)](Frame& f) {
      const Tensor terms = f.write(bias_terms_);
      f.run(kernels::AttentionBackward{kernel(f, f.read(y_), f.read(log_sum_exp_)), f.read(dy),
                                       grads.q.write(f), grads.k.write(f), grads.v.write(f),
                                       terms});
      if (shared.value) f.run(kernels::ColumnSum{terms, shared.in(f), shared.accumulate});
    });
  }

 private:
  kernels::Attention kernel(Frame& f, const Tensor& out, const Tensor& log_sum_exp) const {
    return {.q = in_.q.read(f),
            .k = in_.k.read(f),
            .v = in_.v.read(f),
            .query_offsets = f.read(options_.boundaries),
            .key_offsets = f.read(key_boundaries_),
            .longest_query = f.size(options_.longest),
            .longest_key = f.size(longest_key_),
            .head_size = options_.head_size,
            .scale = options_.scale,
            .causal = options_.causal,
            .prefix = f.read(options_.prefix),
            .window = options_.window,
            .bias = f.read(options_.bias),
            .mask = options_.dropout.mask(f),
            .out = out,
            .log_sum_exp = log_sum_exp};
  }

  Operands in_;
  Value key_boundaries_;
  Extent longest_key_;
  AttentionOptions options_;
  Value y_;
  Value log_sum_exp_;
  bool bias_is_shared_ = false;
  Value bias_terms_;
};

// Turns the queries and keys of a fused matrix. Without norms it works in place, since the
// derivative does not need what was there.
class Rotate {
 public:
  Rotate(Graph& graph, const std::string& name, Part x, const AttentionOptions& options)
      : x_(x),
        out_(x),
        query_heads_(options.heads),
        head_size_(options.head_size),
        rotation_(options.rotation),
        query_weight_(graph, rotation_.query_weight, rotation_.from_one, graph.settings().dtype),
        key_weight_(graph, rotation_.key_weight, rotation_.from_one, graph.settings().dtype) {
    if (normalises()) out_.value = graph.activation(name + ".turned", graph[x.value].rows, x.cols);
  }

  Value result() const { return out_.value; }

  void forward(Frame& f) const {
    if (!rotation_.sinusoids) return;
    f.run(kernel(f, out_.of(normalises() ? f.write(out_.value) : f.update(out_.value))));
  }

  void add_derivative(Backward& backward, Value grads) const {
    if (!rotation_.sinusoids) return;
    backward.add([*this, grads](Frame& f) {
      f.run(kernels::RotaryBackward{kernel(f, {}), x_.of(f.update(grads)),
                                    f.gradient(rotation_.query_weight),
                                    f.gradient(rotation_.key_weight)});
    });
  }

 private:
  bool normalises() const { return static_cast<bool>(rotation_.query_weight); }

  kernels::Rotary kernel(Frame& f, const Tensor& out) const {
    return {x_.read(f),
            f.read(rotation_.sinusoids),
            query_heads_,
            query_weight_.read(f),
            key_weight_.read(f),
            rotation_.epsilon,
            out,
            head_size_ - f.read(rotation_.sinusoids).cols};
  }

  Part x_;
  Part out_;
  int64_t query_heads_;
  int64_t head_size_;
  Rotation rotation_;
  NormWeight query_weight_;
  NormWeight key_weight_;
};

// One layer's part of the cache, for rows like x's.
class Cache {
 public:
  Cache() = default;
  Cache(Graph& graph, const std::string& name, Value x, int64_t cols)
      : all_(graph.declare({name, graph[x].dtype, extents::context, cols, Storage::lasting})),
        places_(graph.input(CacheLayout::rows_input, graph[x].rows)) {
    if (graph.settings().capacity[extents::inherited] == 0) return;
    parents_ = graph.input(CacheLayout::parents_input, extents::inherited);
    heirs_ = graph.input(CacheLayout::heirs_input, extents::inherited);
    inherited_ = graph.add_value({name + ".inherited", graph[x].dtype, extents::inherited, cols});
  }

  void pass_on(Frame& f) const {
    if (!inherited_) return;
    const Tensor all = f.update(all_), rows = f.scratch(inherited_);
    f.run(kernels::Embedding{.lookups = {{{all, f.read(parents_)}}}, .out = rows});
    f.run(kernels::Copy{rows, all, f.read(heirs_)});
  }

  Value value() const { return all_; }
  // Puts new rows in their places, and gives those columns of all rows.
  Tensor add(Frame& f, const Tensor& rows, int64_t first_col = 0) const {
    const Tensor all = f.update(all_).slice_cols(first_col, rows.cols);
    f.run(kernels::Copy{rows, all, f.read(places_)});
    return all;
  }

 private:
  Value all_;
  Value places_;
  Value parents_;
  Value heirs_;
  Value inherited_;
};

// What a tensor rank's projections give of so many heads.
int64_t projected(const Graph& graph, const AttentionOptions& options, int64_t heads) {
  return heads / shards_of_heads(graph.mesh(), options, heads);
}

// For the heads that this rank attends with.
AttentionOptions for_own_heads(Graph& graph, AttentionOptions options) {
  const Mesh& mesh = graph.mesh();
  const int parts = mesh.row_parts();
  // Heads are cut by the tensor axis first, and rows by the context axis.
  const int64_t part = mesh.tensor_rank() * mesh.context + mesh.context_rank();
  options.heads /= parts;
  options.key_heads = std::max<int64_t>(options.key_heads / parts, 1);
  options.dropout = options.dropout.on_heads(part * options.heads);
  if (!options.bias) return options;
  const int64_t cols = graph[options.bias].cols / parts;
  options.bias = take_columns(graph, options.bias, {part * cols, cols});
  return options;
}

}  // namespace

int shards_of_heads(const Mesh& mesh, const AttentionOptions& options, int64_t heads) {
  const auto nests = [&](int ranks) {
    return options.key_heads % ranks == 0 || ranks % options.key_heads == 0;
  };
  const int parts = mesh.row_parts();
  if (options.heads % parts != 0) {
    throw MeshRefusal("the model's {} attention heads do not divide among {} ranks", options.heads,
                      parts);
  }
  if (!nests(mesh.tensor) || !nests(parts)) {
    throw MeshRefusal(
        "the model's {} key heads can be neither divided among {} ranks nor repeated evenly",
        options.key_heads, nests(parts) ? mesh.tensor : parts);
  }
  return static_cast<int>(std::min<int64_t>(heads, mesh.tensor));
}

void require_heads(const ValueInfo& x, int64_t heads, int64_t head_size) {
  if (x.cols == heads * head_size) return;
  throw RunError("{} has {} columns, which are not {} heads of {}", x.name, x.cols, heads,
                 head_size);
}

bool keeps_cache(const Graph& graph) {
  return graph.mode() == Mode::generating && graph.settings().capacity[extents::context] > 0;
}

Value self_attention(Graph& graph, const std::string& name, Value qkv, AttentionOptions options) {
  const int64_t heads = projected(graph, options, options.heads);
  const int64_t key_heads = projected(graph, options, options.key_heads);
  require_heads(graph[qkv], heads + 2 * key_heads, options.head_size);
  qkv = rows_for_heads(graph, qkv, {heads, key_heads, key_heads}, options.head_size);
  options = for_own_heads(graph, options);

  const Part q{qkv, 0, options.heads * options.head_size};
  const Part k{qkv, q.cols, options.key_heads * options.head_size};
  const Part v{qkv, q.cols + k.cols, k.cols};
  const Rotate rotate(graph, name, {qkv, 0, q.cols + k.cols}, options);

  const bool caches = keeps_cache(graph) && options.causal;  // else old keys change
  const Cache cache = caches ? Cache(graph, name + ".cache", qkv, k.cols + v.cols) : Cache();
  const CacheLayout layout = caches ? CacheLayout(graph, options.boundaries) : CacheLayout();
  const Attend attend(graph, name, {q.in(rotate.result()), k.in(rotate.result()), v},
                      caches ? layout.offsets : options.boundaries,
                      caches ? extents::longest_context : options.longest, options);

  const auto forward = [=](Frame& f) {
    rotate.forward(f);
    kernels::Attention attention = attend.forward(f);
    if (caches) {
      cache.pass_on(f);
      attention.k = cache.add(f, attention.k);
      attention.v = cache.add(f, attention.v, k.cols);
      attention.key_counts = f.read(layout.counts).slice_rows(0, attention.sequences());
    }
    f.run(attention);
  };
  const auto derivative = [=](Backward& backward) {
    const Value dqkv = backward.like(qkv);
    backward.pass(qkv, dqkv);
    attend.add_derivative(backward, {q.in(dqkv), k.in(dqkv), v.in(dqkv)});
    rotate.add_derivative(backward, dqkv);
  };
  graph.add(name, forward, derivative);
  return heads_for_rows(graph, attend.result(), options.head_size);
}

Value cross_attention(Graph& graph, const std::string& name, Value queries, const Memory& memory,
                      AttentionOptions options) {
  const Value kv = memory.keys_and_values;
  const int64_t heads = projected(graph, options, options.heads);
  require_heads(graph[queries], heads, options.head_size);
  queries = rows_for_heads(graph, queries, {heads}, options.head_size);
  options = for_own_heads(graph, options);
  require_heads(graph[kv], 2 * options.key_heads, options.head_size);
  const int64_t width = graph[kv].cols / 2;
  const Operands in{{queries, 0, graph[queries].cols}, {kv, 0, width}, {kv, width, width}};
  const Attend attend(graph, name, in, memory.boundaries, memory.longest, options);

  const auto derivative = [=](Backward& backward) {
    const Value dq = backward.like(queries), dkv = backward.like(kv);
    backward.pass(queries, dq);
    backward.pass(kv, dkv);
    attend.add_derivative(backward, {in.q.in(dq), in.k.in(dkv), in.v.in(dkv)});
  };
  graph.add(
      name, [=](Frame& f) { f.run(attend.forward(f)); }, derivative);
  return heads_for_rows(graph, attend.result(), options.head_size);
}

Value remember(Graph& graph, const std::string& name, Value keys_and_values,
               const AttentionOptions& options, Extent known) {
  const int64_t heads = projected(graph, options, options.key_heads);
  const Value x = rows_for_heads(graph, keys_and_values, {heads, heads}, options.head_size);
  if (graph.mode() == Mode::training) return x;
  const Value all = graph.declare({name, graph[x].dtype, known, graph[x].cols, Storage::lasting});
  graph.add(name, [=](Frame& f) {
    const Tensor rows = f.read(x);
    f.run(kernels::Copy{rows, f.update(all).slice_rows(0, rows.rows)});
  });
  return all;
}

CacheLayout::CacheLayout(Graph& graph, Value boundaries) {
  const Rows rows = graph[boundaries].rows;
  offsets = graph.input(offsets_input, rows);
  counts = graph.input(counts_input, rows);
}

Value cached(Graph& graph, const std::string& name, Value x) {
  if (!keeps_cache(graph)) return x;
  x = spread(graph, x, Spread::whole);
  const Cache cache(graph, name, x, graph[x].cols);
  graph.add(name, [=](Frame& f) { cache.add(f, f.read(x)); });
  return cache.value();
}

}  // namespace lockstep::ops
