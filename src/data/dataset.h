#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/batches/sampler.h"
#include "data/example.h"
#include "data/records/discards.h"

namespace lockstep {

// Shards are read with the columns of all tasks, since a checksum covers all that a shard holds.
struct KnownColumn : Column {
  std::string_view task;  // the first that declares it
  bool is_own = false;    // whether the task that reads declares it
};
using Columns = std::vector<KnownColumn>;

// What an example may hold, and how a shard is to give it.
struct RowLimits {
  int64_t max_length = 0;       // of each row, and of each item of ids
  int64_t vocabulary = 0;       // token ids, labels and columns of ids lie below this
  int64_t type_vocabulary = 0;  // and type ids below this
  Columns columns;
  // The task's view of an example that is within the limits above: how many targets it has, or an
  // InputError with the cause alone.
  std::function<int64_t(const Example&)> count_targets;

  bool cuts_documents = false;  // a row over max_length is running text, which may be cut anywhere
  bool packs = false;           // an example is several documents, as its rows
  bool pairs_rows = false;      // an example is two rows
  bool first_edition = false;   // it read only the datasets that it wrote itself
  std::map<std::string, std::string> renamed;  // data.columns

  // What at least one example must have, if anything.
  struct Need {
    std::string what;
    std::function<bool(const Example&)> is_met_by;
  } need;

  bool has_task() const { return count_targets != nullptr; }  // `inspect` has none
};

// What a scan of all the examples found.
struct DataSummary {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t targets = 0;
  int64_t longest = 0;  // example, with all its rows
  uint64_t digest = 0;  // of the examples in order, however they are stored and split into files
  Discards discards;    // on the way from raw files
  std::vector<Ingredient> mixture;  // if the sources have weights
};

struct Shard;

// The examples of checked shards, numbered from 0 in file order. Its memory does not depend on the
// shards' sizes. Safe to use from many threads at once. It comes from Corpus::open.
class Dataset {
 public:
  Dataset(std::vector<Shard> shards, RowLimits limits, DataSummary summary);
  // Of examples that are made when they are read, all of the summary's longest length.
  Dataset(std::function<Example(int64_t)> make, DataSummary summary);
  Dataset(Dataset&&) noexcept;
  Dataset& operator=(Dataset&&) noexcept;
  ~Dataset();

  const DataSummary& summary() const { return summary_; }
  int64_t size() const { return summary_.examples; }
  int64_t length(int64_t index) const;  // its tokens
  Example read(int64_t index) const;
  // Refuses a shard that was read since the last call, if it no longer holds the rows that were
  // checked.
  void require_unchanged() const;

  std::vector<float> baselines;  // if its task needs them, what the starting model gave each

 private:
  class OpenShards;
  std::unique_ptr<OpenShards> shards_;
  std::function<Example(int64_t)> make_;  // in their place
  RowLimits limits_;
  DataSummary summary_;
};

}  // namespace lockstep
