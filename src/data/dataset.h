#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "data/example.h"
#include "io/files.h"

namespace lockstep {

// What a row may hold.
struct RowLimits {
  int64_t max_length = 0;
  int64_t vocabulary = 0;       // token ids and labels lie below this
  int64_t type_vocabulary = 0;  // and type ids below this
};

// What a scan of all the rows found.
struct DataSummary {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t targets = 0;  // of a left-to-right model: the labels after each row's first token
  int64_t longest = 0;
  bool has_type_ids = false;  // in every shard; a mixture is refused
  uint64_t digest = 0;        // of the rows in order, however they are stored and split into files
};

struct Shard;

// The rows of checked shards, numbered from 0 in file order. Its memory does not depend on the
// shards' sizes. Safe to use from many threads at once. It comes from Corpus::open.
class Dataset {
 public:
  Dataset(std::vector<Shard> shards, const RowLimits& limits, const DataSummary& summary);
  Dataset(Dataset&&) noexcept;
  Dataset& operator=(Dataset&&) noexcept;
  ~Dataset();

  const DataSummary& summary() const { return summary_; }
  int64_t size() const { return summary_.examples; }
  int64_t length(int64_t index) const;
  Example read(int64_t index) const;

 private:
  class OpenShards;
  std::unique_ptr<OpenShards> shards_;
  RowLimits limits_;
  DataSummary summary_;
};

}  // namespace lockstep
