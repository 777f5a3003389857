#include "data/corpus.h"

#include <algorithm>
#include <set>

#include "comm/copies.h"
#include "core/log.h"
#include "data/prepare.h"
#include "data/scan.h"
#include "data/sources.h"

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
  for (const Piece& piece : raw.pieces) {
    const std::string& name = raw.format_of(piece[0]).name;
    if (names.insert(name).second) text += (text.empty() ? "the format " : " and ") + name;
  }
  return text;
}

}  // namespace

struct Corpus::Findings {
  std::optional<Preparation> raw;
  CheckedShards given;  // if the sources are not raw
  uint64_t digest = 0;
};

Corpus::Corpus(World& world, CorpusRequest request)
    : world_(world), request_(std::move(request)), findings_(std::make_unique<Findings>()) {
  const std::vector<fs::path> files = find_files(world, request_.sources, request_.where);
  require_same_files(world, {files.begin(), files.end()});
  if (is_shard(files[0])) {
    std::vector<Shard> shards = read_layouts(world, files);
    world.on_first_rank([&] { check_tokenizers(shards, request_); });
    findings_->given = check(world, std::move(shards), request_);
    findings_->digest = findings_->given.summary.digest;
    return;
  }
  Preparation raw{.recipe = request_.recipe,
                  .max_length = request_.limits.max_length,
                  .has_passages = request_.limits.has_passages,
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
  raw.pieces = survey(world, raw.files, raw.formats, request_.piece_bytes);
  findings_->digest = raw.digest();
  findings_->raw = std::move(raw);
}

Corpus::Corpus(Corpus&&) noexcept = default;
Corpus::~Corpus() = default;

uint64_t Corpus::digest() const { return findings_->digest; }

fs::path Corpus::shard_folder(const fs::path& output, const std::string& name) const {
  if (!findings_->raw) return {};
  return output / "shards" / fmt::format("{}-{:016x}", name, digest());
}

Dataset Corpus::open(const fs::path& output, const std::string& name) const {
  const std::optional<Preparation>& raw = findings_->raw;
  if (!raw) return {findings_->given.shards, request_.limits, findings_->given.summary};

  const fs::path folder = shard_folder(output, name);
  const auto open_prepared = [&] {
    const auto [files, losses] = Prepared::in(world_, folder);
    if (losses.skipped.count > 0 && !raw->formats.skip_bad) {
      throw SharedError(ExitCode::bad_input, folder.string() + " was prepared with data.skip_bad");
    }
    auto [shards, summary] = check(world_, read_layouts(world_, files), request_);
    losses.report("data." + name);
    summary.losses = losses;
    return Dataset(std::move(shards), request_.limits, std::move(summary));
  };
  if (world_.broadcast(is_folder(folder) ? "there" : "") == "there") {
    try {
      return open_prepared();
    } catch (const SharedError& error) {
      if (error.code() != ExitCode::bad_input) throw;
      log::warn("{}; preparing the shards again", error.what());
    }
  }
  log::info("preparing {} from {}", folder.string(), describe(*raw));
  raw->write(world_, folder, request_.where);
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

}  // namespace lockstep
