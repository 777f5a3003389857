#include "data/corpus.h"

#include <algorithm>
#include <set>

#include "comm/copies.h"
#include "core/log.h"
#include "data/prepare.h"
#include "data/records/sources.h"
#include "data/shards/scan.h"

namespace lockstep {

struct CheckedShards {
  std::vector<Shard> shards;
  DataSummary summary;
};

namespace {

// Ids of another tokenizer are in range, and train without any sign of trouble.
void check_tokenizers(const std::vector<Shard>& shards, const CorpusRequest& request) {
  std::optional<uint64_t> expected;
  std::string owner;
  for (const Shard& shard : shards) {
    if (!shard.layout.tokenizer) continue;
    if (!expected) {
      expected = request.tokenizer ? request.tokenizer().digest() : shard.layout.tokenizer;
      owner = request.tokenizer ? request.tokenizer_name : shard.path.string();
    }
    if (shard.layout.tokenizer != expected) {
      throw InputError("{}: was prepared with another tokenizer than that of {}; prepare it again",
                       shard.path.string(), owner);
    }
  }
}

CheckedShards check(World& world, std::vector<Shard> shards, const CorpusRequest& request) {
  DataSummary summary = scan(world, shards, request.limits);
  if (summary.targets == 0) {
    throw SharedError(
        ExitCode::bad_input,
        fmt::format("{}: {}{}: no targets: none of its {} examples has a label that counts",
                    request.where, request.sources[0], request.sources.size() > 1 ? ", ..." : "",
                    summary.examples));
  }
  return {std::move(shards), std::move(summary)};
}

// A format that was recognised wrongly should be seen.
std::string describe(const Preparation& raw) {
  std::set<std::string> names;
  std::string text;
  for (const Partition& partition : raw.partitions) {
    const std::string& name = raw.format_of(partition[0]).name;
    if (names.insert(name).second) text += (text.empty() ? "the format " : " and ") + name;
  }
  return text;
}

void append(CheckedShards& whole, const CheckedShards& part, double weight) {
  whole.shards.insert(whole.shards.end(), part.shards.begin(), part.shards.end());
  DataSummary& sum = whole.summary;
  const DataSummary& more = part.summary;
  sum.examples += more.examples;
  sum.tokens += more.tokens;
  sum.targets += more.targets;
  sum.longest = std::max(sum.longest, more.longest);
  sum.digest = Digest().add(sum.digest).add(more.digest).value();
  sum.discards.add(more.discards);
  sum.mixture.push_back({more.examples, weight});
}

void report_mixture(const DataSummary& summary, const std::vector<std::string>& sources) {
  double all_weights = 0;
  for (const Ingredient& ingredient : summary.mixture) all_weights += ingredient.weight;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto [examples, weight] = summary.mixture[i];
    const double share = weight / all_weights;
    log::info("{} gives {:.3g}% of the examples: an epoch makes {:.3g} passes over its {}",
              sources[i], 100 * share,
              share * static_cast<double>(summary.examples) / static_cast<double>(examples),
              examples);
  }
}

}  // namespace

// Sources that are all raw files, or all shards.
class Corpus::Part {
 public:
  Part(World& world, CorpusRequest request);

  uint64_t digest() const { return raw_ ? raw_->digest() : given_.summary.digest; }
  fs::path shard_folder(const fs::path& output, const std::string& name) const {
    return raw_ ? output / "shards" / fmt::format("{}-{:016x}", name, digest()) : fs::path();
  }
  CheckedShards open(const fs::path& output, const std::string& name) const;

 private:
  World& world_;
  CorpusRequest request_;
  std::unique_ptr<Preparation> raw_;
  CheckedShards given_;  // if the sources are not raw
};

Corpus::Part::Part(World& world, CorpusRequest request)
    : world_(world), request_(std::move(request)) {
  const std::vector<fs::path> files = find_files(world, request_.sources, request_.where);
  require_same_files(world, {files.begin(), files.end()});
  if (is_shard(files[0])) {
    std::vector<Shard> shards = read_layouts(world, files, request_.limits.columns);
    world.on_first_rank([&] { check_tokenizers(shards, request_); });
    given_ = check(world, std::move(shards), request_);
    return;
  }
  Preparation raw{.recipe = request_.recipe,
                  .max_length = request_.limits.max_length,
                  .threads = request_.threads};
  world.together([&] {
    if (!request_.tokenizer) {
      throw InputError(
          "{}: {} is raw text and {} has no tokenizer; set model.tokenizer to a folder, a "
          "hub name or bytes",
          request_.where, files[0].string(),
          request_.tokenizer_name.empty() ? "the model" : request_.tokenizer_name);
    }
    raw.tokenizer = &request_.tokenizer();
    raw.formats = request_.formats();
  });
  for (const fs::path& file : files) raw.files.push_back({file, file, raw.formats.skip_bad});
  raw.partitions = survey(world, raw.files, raw.formats, request_.partition_bytes);
  raw_ = std::make_unique<Preparation>(std::move(raw));
}

CheckedShards Corpus::Part::open(const fs::path& output, const std::string& name) const {
  if (!raw_) return given_;
  const fs::path folder = shard_folder(output, name);
  const auto open_prepared = [&] {
    const auto [files, discards] = Prepared::in(world_, folder);
    if (discards.skipped.count > 0 && !raw_->formats.skip_bad) {
      throw SharedError(ExitCode::bad_input, folder.string() + " was prepared with data.skip_bad");
    }
    CheckedShards checked =
        check(world_, read_layouts(world_, files, request_.limits.columns), request_);
    discards.report("data." + name);
    checked.summary.discards = discards;
    return checked;
  };
  if (world_.broadcast(is_folder(folder) ? "there" : "") == "there") {
    try {
      return open_prepared();
    } catch (const SharedError& error) {
      if (error.code() != ExitCode::bad_input) throw;
      log::warn("{}; preparing the shards again", error.what());
    }
  }
  log::info("preparing {} from {}", folder.string(), describe(*raw_));
  raw_->write(world_, folder, request_.where);
  try {
    return open_prepared();
  } catch (const SharedError& error) {
    // The fault is in the sources or the settings, and the shards are of no use.
    world_.on_first_rank([&] { remove_folder(folder); });
    if (std::string_view(error.what()).starts_with(request_.where)) throw;
    throw SharedError(error.code(),
                      fmt::format("{}: {}, with the tokenizer {}: {}", request_.where,
                                  request_.sources[0], request_.tokenizer_name, error.what()));
  }
}

Corpus::Corpus(World& world, CorpusRequest request) : world_(world), request_(std::move(request)) {
  if (request_.weights.empty()) {
    parts_.emplace_back(world, request_);
    return;
  }
  if (request_.weights.size() != request_.sources.size()) {
    throw SharedError(ExitCode::bad_input,
                      fmt::format("{}: it has {} entries, but data.weights has {}", request_.where,
                                  request_.sources.size(), request_.weights.size()));
  }
  for (const std::string& source : request_.sources) {
    CorpusRequest part = request_;
    part.sources = {source};
    parts_.emplace_back(world, std::move(part));
  }
}

Corpus::Corpus(Corpus&&) noexcept = default;
Corpus::~Corpus() = default;

uint64_t Corpus::digest() const {
  if (request_.weights.empty()) return parts_[0].digest();
  Digest digest;
  for (const Part& part : parts_) digest.add(part.digest());
  return digest.value();
}

fs::path Corpus::shard_folder(const fs::path& output, const std::string& name) const {
  for (const Part& part : parts_) {
    const fs::path folder = part.shard_folder(output, name);
    if (!folder.empty()) return parts_.size() == 1 ? folder : folder.parent_path();
  }
  return {};
}

Dataset Corpus::open(const fs::path& output, const std::string& name) const {
  CheckedShards whole;
  if (request_.weights.empty()) {
    whole = parts_[0].open(output, name);
  } else {
    for (size_t i = 0; i < parts_.size(); ++i) {
      append(whole, parts_[i].open(output, name), request_.weights[i]);
    }
    world_.on_first_rank([&] {
      check_alike(whole.shards);
      check_tokenizers(whole.shards, request_);
    });
    report_mixture(whole.summary, request_.sources);
  }
  return {std::move(whole.shards), request_.limits, std::move(whole.summary)};
}

}  // namespace lockstep
