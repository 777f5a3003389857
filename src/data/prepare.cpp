#include "data/prepare.h"

#include "core/progress.h"
#include "data/shards/writer.h"
#include "data/sharing.h"
#include "files/quantities.h"

namespace lockstep {
namespace {

constexpr int64_t values_per_shard = int64_t{8} << 20;
constexpr const char* count_file = ".shard_count";
constexpr const char* discards_file = ".losses";
// Checkpoints hold digests, so this stays as it is when shards get a new format.
constexpr uint64_t digest_version = 1;

fs::path shard_path(const fs::path& folder, int64_t number) {
  return folder / fmt::format("{:06}.h5", number);
}

// Ranks learn their shards' numbers only when all are written.
fs::path draft_path(const fs::path& folder, int rank, int64_t number) {
  return folder / fmt::format("rank-{}-{}", rank, number);
}

// Returns the number of shards.
int64_t write_drafts(const Preparation& preparation, std::span<const Partition> partitions,
                     const fs::path& folder, int rank, Discards& discards) {
  int64_t shards = 0;
  ShardWriter shard(preparation.tokenizer->digest());
  const auto end_shard = [&] {
    if (shard.examples() > 0) shard.flush(draft_path(folder, rank, shards++));
  };
  const auto add = [&](const Example& example) {
    shard.add(example);
    if (shard.values() >= values_per_shard) end_shard();
  };
  discards = preparation.convert(partitions, add, end_shard);
  return shards;
}

// Returns the number of shards.
int64_t number_drafts(const fs::path& folder, const std::vector<int64_t>& shards_of_rank) {
  int64_t count = 0;
  for (int rank = 0; rank < std::ssize(shards_of_rank); ++rank) {
    for (int64_t i = 0; i < shards_of_rank[rank]; ++i) {
      fs::rename(draft_path(folder, rank, i), shard_path(folder, count++));
      progress::beat();
    }
  }
  return count;
}

}  // namespace

uint64_t Preparation::digest() const {
  Digest digest;
  digest.add(digest_version).add(tokenizer->digest()).add(tokenizer->end_token().value_or(-1));
  digest.add(max_length);
  if (!recipe.empty()) digest.add(recipe);
  for (const Partition& partition : partitions) {
    digest.add(partition.size());
    const Format& format = format_of(partition[0]);
    if (!recipe.empty()) digest.add(format.name);
    for (const Segment& segment : partition) {
      digest.add(format.framing == Framing::json).add(segment.digest);
    }
  }
  return digest.value();
}

void Preparation::write(World& world, const fs::path& folder, const std::string& where) const {
  const fs::path aside = aside_of(folder);
  world.on_first_rank([&] { begin_folder(folder); });
  try {
    Discards own_discards;
    const auto shards_of_rank = share_out<int64_t>(
        world, std::ssize(partitions),
        [&](int64_t first, int64_t end, std::vector<int64_t>& results) {
          const auto own = std::span(partitions).subspan(first, end - first);
          results.push_back(write_drafts(*this, own, aside, world.rank(), own_discards));
        });
    Discards discards;
    for (const std::string& part : world.all_gather(own_discards.to_text())) {
      discards.add(Discards::from_text(part, where));
    }
    world.on_first_rank([&] {
      const int64_t count = number_drafts(aside, shards_of_rank);
      if (count == 0) {
        discards.report(where);
        throw InputError("{}: {}, read as {}, gives no example", where, files[0].name,
                         format_of(partitions[0][0]).name);
      }
      write_file(aside / count_file, std::to_string(count));
      write_file(aside / discards_file, discards.to_text());
      make_folder(Prepared::tokenizer_in(aside));
      tokenizer->save(Prepared::tokenizer_in(aside));
      commit_folder(folder);
    });
  } catch (const SharedError&) {
    std::error_code ignored;
    if (world.rank() == 0) fs::remove_all(aside, ignored);
    throw;
  }
}

Prepared Prepared::in(World& world, const fs::path& folder) {
  std::string count;
  std::string discards;
  const fs::path file = folder / discards_file;
  world.on_first_rank([&] {
    count = read_file(folder / count_file, 7);
    if (parse_count(count).value_or(0) < 1) throw InputError("{}: has no shards", folder.string());
    discards = read_file(file);
  });
  Prepared prepared{std::vector<fs::path>(parse_count(world.broadcast(count)).value_or(0))};
  discards = world.broadcast(discards);
  world.together([&] { prepared.discards = Discards::from_text(discards, file); });
  for (int64_t i = 0; i < std::ssize(prepared.shards); ++i)
    prepared.shards[i] = shard_path(folder, i);
  return prepared;
}

}  // namespace lockstep
