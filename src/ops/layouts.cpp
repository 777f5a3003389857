#include "ops/layouts.h"

#include "graph/backward.h"

namespace lockstep::ops {
namespace {

Value with_rows(Graph& graph, Value x, const char* suffix, Rows rows, int64_t cols) {
  const ValueInfo info = graph[x];
  const ColumnLayout columns =
      info.columns == ColumnLayout::partial ? ColumnLayout::whole : info.columns;
  return graph.add_value({.name = info.name + suffix,
                          .dtype = info.dtype,
                          .rows = rows,
                          .cols = cols,
                          .columns = columns});
}

// A value whose rows are those of several ranks' shares, as a collective sees it.
struct Slices {
  Peers peers;
  int members;
  int place;  // this rank's
  Rows own;

  Slices(const Graph& graph, Peers axis, const Rows& share)
      : peers(axis),
        members(axis == Peers::tensor ? graph.mesh().tensor : graph.mesh().context),
        place(axis == Peers::tensor ? graph.mesh().tensor_rank() : graph.mesh().context_rank()),
        own(share) {}

  Tensor all(const Frame& f, const Tensor& x) const {
    return x.slice_rows(0, members * own.room(f.sizes()));
  }
  // As many rows as this rank's own share has.
  Tensor of(const Frame& f, const Tensor& x, int member) const {
    return x.slice_rows(member * own.room(f.sizes()), own.in(f.sizes()));
  }

  Work gather(Value from, Value to) const {
    return [*this, from, to](Frame& f) {
      const Tensor whole = f.write(to);
      f.run(kernels::Copy{f.read(from), of(f, whole, place)});
      f.complete(to, peers, {Collective::all_gather, all(f, whole)});
    };
  }
  // It uses `from` up.
  Work scatter_sums(Value from, Value to) const {
    return [*this, from, to](Frame& f) {
      const Tensor whole = f.update(from);
      f.complete(from, peers, {Collective::reduce_scatter, all(f, whole)});
      f.run(kernels::Copy{of(f, whole, place), f.write(to)});
    };
  }
};

// A gradient has the type of the one that it comes from.
Value contribute(Graph& graph, Backward& backward, Value x, Value dy) {
  const Value dx = backward.like(x, graph[dy].dtype);
  backward.pass(x, dx);
  return dx;
}

Value gather_rows(Graph& graph, Value x, Peers peers, Spread to) {
  const Rows own = graph[x].rows;
  const Slices slices(graph, peers, own);
  const Value y = with_rows(graph, x, ".gathered", spread_rows(graph, own, to), graph[x].cols);
  graph.add(graph[y].name, slices.gather(x, y), [=, &graph](Backward& backward) {
    const Value dy = backward.take(y);
    backward.add(slices.scatter_sums(dy, contribute(graph, backward, x, dy)));
  });
  return y;
}

// y = part(x), where `part` slices a tensor of x's shape.
template <class Part>
Value take_part(Graph& graph, Value x, Value y, const Part& part) {
  const auto shaped_like = [](const Tensor& own, const Tensor& other) {
    return Tensor{own.data, own.dtype, other.rows, other.cols};
  };
  const auto forward = [=](Frame& f) {
    const Tensor from = part(f, f.read(x));
    f.run(kernels::Copy{from, shaped_like(f.write(y), from)});
  };
  graph.add(graph[y].name, forward, [=, &graph](Backward& backward) {
    const Value dy = backward.of(y), dx = contribute(graph, backward, x, dy);
    backward.add([=](Frame& f) {
      f.run(kernels::Zero{f.write(dx)});
      const Tensor to = part(f, f.write(dx));
      f.run(kernels::Copy{shaped_like(f.read(dy), to), to});
    });
  });
  return y;
}

// The all-to-all between a value with some rows and all heads, and one with all rows and some
// heads.
class HeadTrade {
 public:
  HeadTrade(Graph& graph, const Rows& own, const std::vector<int64_t>& heads, int64_t head_size)
      : graph_(graph), slices_(graph, Peers::context, own), head_size_(head_size) {
    int64_t first = 0;
    for (const int64_t count : heads) {
      const int64_t cols = std::max<int64_t>(count / slices_.members, 1) * head_size;
      segments_.push_back({count, first, {traded_cols_, cols}});
      first += count * head_size;
      traded_cols_ += cols;
    }
  }

  int64_t traded_cols() const { return traded_cols_; }

  Work to_heads(Value from, Value to) const {
    return [*this, from, to, parcel = parcel_like(to)](Frame& f) {
      const Tensor x = f.read(from), out = f.scratch(parcel);
      for (int member = 0; member < slices_.members; ++member) {
        for (const Segment& segment : segments_) {
          f.run(kernels::Copy{columns_for(member, segment, x),
                              segment.in(slices_.of(f, out, member))});
        }
      }
      f.complete(to, Peers::context,
                 {Collective::all_to_all, slices_.all(f, out), slices_.all(f, f.write(to))});
    };
  }

  // A head that went to several ranks comes back as their sum.
  Work to_rows(Value from, Value to) const {
    const auto repeats = static_cast<int>(slices_.members / segments_.back().heads);
    std::array<Value, 2> sums;
    for (Value& sum : sums) {
      if (repeats > 1) sum = with_rows(graph_, from, ".sum", slices_.own, traded_cols_);
    }
    return [*this, from, to, repeats, sums, parcel = parcel_like(from)](Frame& f) {
      const Tensor in = f.scratch(parcel), y = f.write(to);
      f.complete(parcel, Peers::context,
                 {Collective::all_to_all, slices_.all(f, f.read(from)), slices_.all(f, in)});
      Tensor sum;
      for (int member = 0; member < slices_.members; ++member) {
        const Tensor part = slices_.of(f, in, member);
        if (repeats > 1 && member % repeats > 0) {
          const Tensor next = f.scratch(sums.at(member % 2));
          f.run(kernels::Dropout{.x = part, .residual = std::exchange(sum, next), .out = next});
        } else {
          sum = part;
        }
        for (const Segment& segment : segments_) {
          const bool is_repeated = segment.heads < slices_.members;
          if (is_repeated && (member + 1) % repeats != 0) continue;
          f.run(
              kernels::Copy{segment.in(is_repeated ? sum : part), columns_for(member, segment, y)});
        }
      }
    };
  }

 private:
  struct Segment {
    int64_t heads;
    int64_t first_col;
    Range traded;

    Tensor in(const Tensor& x) const { return x.slice_cols(traded.first, traded.count); }
  };

  Tensor columns_for(int member, const Segment& segment, const Tensor& x) const {
    const int64_t first_head = member * segment.heads / slices_.members;
    return x.slice_cols(segment.first_col + first_head * head_size_, segment.traded.count);
  }

  Value parcel_like(Value traded) const {
    const ValueInfo info = graph_[traded];
    return graph_.add_value({info.name + ".parcel", info.dtype, info.rows, info.cols,
                             Storage::arena, Role::communication});
  }

  Graph& graph_;
  Slices slices_;
  int64_t head_size_;
  std::vector<Segment> segments_;
  int64_t traded_cols_ = 0;
};

Rows context_share(const Graph& graph, const Rows& rows) {
  const Rows share = spread_rows(graph, rows, Spread::over_context);
  if (share.share.is_whole()) throw MeshRefusal("this task's rows cannot be shared");
  return share;
}

}  // namespace

Rows spread_rows(const Graph& graph, const Rows& rows, Spread spread) {
  if (!rows.extent) return rows;
  const Mesh& mesh = graph.mesh();
  const int parts = mesh.row_parts();
  const bool can_share =
      (rows.is(Extent::Kind::rows) || rows.is(Extent::Kind::bound)) &&
      graph.settings().capacity[*rows.extent] % (parts * Share::row_multiple) == 0;
  const int count = spread == Spread::over_all ? 1 : mesh.tensor;
  if (!can_share || spread == Spread::whole || count == parts) return *rows.extent;
  return {*rows.extent, {mesh.rank % parts / count * count, count, parts}};
}

Value spread(Graph& graph, Value x, Spread to) {
  return x ? spread_like(graph, x, spread_rows(graph, graph[x].rows, to).share) : x;
}

Value spread_like(Graph& graph, Value x, const Share& to) {
  const Mesh& mesh = graph.mesh();
  const auto parts_in = [&](const Share& share) {
    return share.is_whole() ? mesh.row_parts() : share.count;
  };
  const Rows held = graph[x].rows;
  if (parts_in(held.share) == parts_in(to)) return x;
  if (parts_in(held.share) < parts_in(to)) {
    return spread_like(graph,
                       parts_in(held.share) < mesh.tensor
                           ? gather_rows(graph, x, Peers::tensor, Spread::over_context)
                           : gather_rows(graph, x, Peers::context, Spread::whole),
                       to);
  }
  if (to.count < mesh.tensor) require_whole_columns(graph[x], "a split by rows");
  const Rows own(held.extent.value(), to);
  return take_part(graph, x, with_rows(graph, x, ".share", own, graph[x].cols),
                   [=](const Frame& f, const Tensor& all) {
                     const Range rows = own.range(f.sizes());
                     return all.slice_rows(rows.first - held.range(f.sizes()).first, rows.count);
                   });
}

Value sum_parts(Graph& graph, Value x) {
  if (graph[x].columns != ColumnLayout::partial) return x;
  const Rows own = spread_rows(graph, graph[x].rows, Spread::over_all);
  const Value y = with_rows(graph, x, ".summed", own, graph[x].cols);
  const Slices slices(graph, Peers::tensor, own);
  const auto sum_whole = [](Value from, Value to) -> Work {
    return [=](Frame& f) {
      f.run(kernels::Copy{f.read(from), f.write(to)});
      f.complete(to, Peers::tensor, {Collective::all_reduce, f.write(to)});
    };
  };
  const bool is_whole = own.share.is_whole();
  graph.add(graph[y].name, is_whole ? sum_whole(x, y) : slices.scatter_sums(x, y),
            [=, &graph](Backward& backward) {
              const Value dy = backward.of(y), dx = contribute(graph, backward, x, dy);
              backward.add(is_whole ? sum_whole(dy, dx) : slices.gather(dy, dx));
            });
  return y;
}

Value take_columns(Graph& graph, Value x, Range columns) {
  return take_columns(graph, x, columns, graph[x].cols);
}

Value take_columns(Graph& graph, Value x, Range columns, int64_t head_size) {
  if (columns.count == head_size) return x;
  const int64_t heads = graph[x].cols / head_size;
  return take_part(graph, x, with_rows(graph, x, ".own", graph[x].rows, heads * columns.count),
                   [=](const Frame&, const Tensor& all) {
                     const Tensor by_head{all.data, all.dtype, all.rows * heads, head_size};
                     return by_head.slice_cols(columns.first, columns.count);
                   });
}

Value rows_for_heads(Graph& graph, Value x, const std::vector<int64_t>& heads, int64_t head_size) {
  if (graph.mesh().context == 1) return spread(graph, x, Spread::whole);
  const Rows own = context_share(graph, graph[x].rows);
  x = spread_like(graph, x, own.share);
  const HeadTrade trade(graph, own, heads, head_size);
  const Value y = with_rows(graph, x, ".heads", own.extent.value(), trade.traded_cols());
  graph.add(graph[y].name, trade.to_heads(x, y), [=](Backward& backward) {
    backward.add(trade.to_rows(backward.of(y), backward.to(x)));
  });
  return y;
}

Value heads_for_rows(Graph& graph, Value x, int64_t head_size) {
  const int context = graph.mesh().context;
  if (context == 1) return x;
  const Rows own = context_share(graph, graph[x].rows);
  const int64_t cols = graph[x].cols * context;
  const HeadTrade trade(graph, own, {cols / head_size}, head_size);
  const Value y = with_rows(graph, x, ".rows", own, cols);
  graph.add(graph[y].name, trade.to_rows(x, y), [=](Backward& backward) {
    backward.add(trade.to_heads(backward.of(y), backward.to(x)));
  });
  return y;
}

// A GPU's padding rows may lie past the column's end.
Graph::Derivation ids_within(const std::string& column, const Rows& rows, Window window) {
  return [column, rows, window = std::move(window)](const Feed& feed) {
    const std::span<const int32_t> all = feed.column(column);
    const Range own = rows.range(feed.sizes), kept = window(feed.sizes);
    std::vector<int32_t> ids(own.count, -1);
    for (int64_t row = own.first; row < std::min(own.end(), std::ssize(all)); ++row) {
      if (all[row] < kept.first || all[row] >= kept.end()) continue;
      ids[row - own.first] = static_cast<int32_t>(all[row] - kept.first);
    }
    return ids;
  };
}

void require_whole_columns(const ValueInfo& x, const std::string& op) {
  if (x.columns == ColumnLayout::whole) return;
  throw RunError("{} cannot take {}, of which each rank has only a part", op, x.name);
}

}  // namespace lockstep::ops
