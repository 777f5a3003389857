#include "train/baselines.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"
#include "core/progress.h"
#include "formats/safetensors.h"
#include "runtime/runner.h"
#include "train/loader.h"

namespace lockstep {
namespace {

constexpr const char* tensor_name = "baselines";

struct Scored {
  int64_t example;
  double value;
};

}  // namespace

Baselines::Baselines(Replica& replica, std::function<Source()> starting_weights, fs::path folder,
                     const std::vector<Fact>& definition, WantsStop wants_stop)
    : replica_(replica),
      starting_weights_(std::move(starting_weights)),
      folder_(std::move(folder)),
      wants_stop_(std::move(wants_stop)) {
  for (const auto& [name, value] : definition) {
    const bool matters =
        name == "model.from content" || name.starts_with("model.config.") || name == "train.seed";
    if (matters) model_digest_ = Digest().add(model_digest_).add(name).add(value).value();
  }
}

bool Baselines::fill(Dataset& data) {
  const Sampler in_order{
      .examples = data.size(), .batch_size = replica_.plan().request.batch_size, .shuffle = false};
  return fill(data, in_order, 1, in_order.steps_per_epoch());
}

bool Baselines::fill(Dataset& data, const Sampler& sampler, int64_t first_step, int64_t last_step) {
  if (last_step - first_step >= sampler.steps_per_epoch()) return fill(data);
  const fs::path file =
      folder_ / (Digest().add(model_digest_).add(data.summary().digest).hex() + ".safetensors");
  std::vector<float> values = read(file, data.size());
  std::vector<int64_t> steps;
  for (int64_t step = first_step; step <= last_step; ++step, progress::beat()) {
    const auto is_missing = [&](int64_t example) { return std::isnan(values[example]); };
    if (std::ranges::any_of(sampler.batch(step), is_missing)) steps.push_back(step);
  }
  const bool is_whole = score(data, sampler, steps, values);
  replica_.world().on_first_rank([&] {
    if (steps.empty() || folder_.empty()) return;
    make_folder(folder_);
    SafetensorsWriter writer(file, {{{tensor_name, {data.size()}}}});
    writer.append(values);
    writer.commit();
  });
  data.baselines = std::move(values);
  return is_whole;
}

// NaN stands for an example that has not been scored.
std::vector<float> Baselines::read(const fs::path& file, int64_t examples) const {
  std::vector<float> values(examples, NAN);
  replica_.world().on_first_rank([&] {
    if (folder_.empty() || !is_file(file)) return;
    try {
      WeightsReader(file).read(tensor_name, 0, values);
    } catch (const InputError& error) {
      log::warn("{}; scoring the examples again", error.what());
      values.assign(examples, NAN);
    }
  });
  return values_in<float>(replica_.world().broadcast(bytes_of<float>(values)));
}

bool Baselines::score(const Dataset& data, const Sampler& sampler,
                      const std::vector<int64_t>& steps, std::vector<float>& values) {
  if (steps.empty()) return true;
  World& world = replica_.world();
  if (!std::exchange(has_loaded_weights_, true)) load_weights(replica_, starting_weights_());
  log::info("scoring {} batches with the starting model", steps.size());
  DataLoader loader(data, sampler, replica_.task(), replica_.plan(), Mode::evaluating);
  ReplicaRunner runner(replica_);
  std::vector<Scored> own;
  size_t done = 0;
  for (std::array stops{0.0}; done < steps.size() && stops[0] == 0; world.sum(stops)) {
    progress::at("scoring with the starting model");
    const Batch batch = loader.take(steps[done++]);
    for (size_t i = 0; i < batch.feeds.size(); ++i) {
      runner.evaluate(batch.feeds[i]);
      replica_.executor().take_totals();
      if (!replica_.mesh().speaks()) continue;
      const std::vector<float> found = replica_.task().baselines(runner);
      for (size_t j = 0; j < found.size(); ++j)
        own.push_back({batch.examples[i][j].number, found[j]});
    }
    log::status(static_cast<double>(done) / static_cast<double>(steps.size()),
                fmt::format("scoring with the starting model: batch {}/{}", done, steps.size()));
    stops = {wants_stop_ && wants_stop_() ? 1.0 : 0.0};
  }
  for (const std::string& bytes : world.all_gather(bytes_of<Scored>(own))) {
    for (const auto [example, value] : values_in<Scored>(bytes)) {
      if (std::isnan(values[example])) values[example] = static_cast<float>(value);
    }
  }
  return done == steps.size();
}

}  // namespace lockstep
