#include "runtime/initial_weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "comm/agreement.h"
#include "core/digest.h"
#include "core/log.h"
#include "core/normal.h"
#include "core/progress.h"
#include "core/random.h"
#include "formats/weights.h"

namespace lockstep {
namespace {

Source random_weights(uint64_t seed, int threads) {
  return [=](const Parameter& parameter, int64_t first, std::span<float> to) {
    const uint64_t key = random_key(seed, Purpose::weights, {Digest().add(parameter.name).value()});
    constexpr int64_t piece = 4096;
#pragma omp parallel for num_threads(threads)
    for (int64_t done = 0; done < std::ssize(to); done += piece) {
      fill_normal(key, first + done, parameter.init.mean, parameter.init.deviation,
                  to.subspan(done, std::min(piece, std::ssize(to) - done)));
    }
  };
}

bool has_grown(const ModelSource& source, const Parameter& parameter) {
  return source.stored_vocabulary > 0 && parameter.block == no_block &&
         parameter.shape.front() == source.model->sizes().vocabulary;
}

std::string some_of(const std::vector<std::string>& names) {
  if (names.size() <= 2) return fmt::to_string(fmt::join(names, " and "));
  return fmt::format("{} and {} more tensors", names.front(), names.size() - 1);
}

class StoredWeights {
 public:
  explicit StoredWeights(const ModelSource& source) : source_(source), file_(source.weights) {}

  void match_all(const std::vector<Parameter>& parameters) {
    std::vector<std::string> fresh;
    for (const Parameter& parameter : parameters) {
      if (parameter.is_adapter()) continue;
      lacks_head(parameter) ? fresh.push_back(parameter.name) : match(parameter);
    }
    std::vector<std::string> unused;
    for (const auto& [name, entry] : file_.entries()) {
      if (!used_.contains(name) && !source_.model->passes_over(name)) unused.push_back(name);
    }
    const std::string path = file_.path().string();
    if (!unused.empty()) log::warn("{}: the model has no use for {}", path, some_of(unused));
    if (!fresh.empty()) {
      log::warn("{}: it lacks this task's head, which starts from random weights: {}", path,
                some_of(fresh));
    }
    if (source_.stored_vocabulary == 0) return;
    log::info("the vocabulary grows from {} to {} tokens; the new ones start as the others' mean",
              source_.stored_vocabulary, source_.model->sizes().vocabulary);
  }

  // A classifier of another shape was another task's.
  bool lacks_head(const Parameter& parameter) const {
    if (!source_.model->is_head(parameter.name)) return false;
    const std::vector<std::string> present = names_of(parameter);
    return present.empty() ||
           (parameter.shape.front() == 1 && file_.at(present.front()).shape.front() > 1);
  }

  // False for a fresh head or an adapter.
  bool read(const Parameter& parameter, int64_t first, std::span<float> to) const {
    if (!names_.contains(parameter.name)) return false;
    const std::string& name = names_.at(parameter.name);
    const int64_t stored = std::clamp<int64_t>(file_.at(name).count - first, 0, std::ssize(to));
    if (stored > 0) file_.read(name, first, to.first(stored));
    if (stored == std::ssize(to)) return true;
    // A random row would score far above or below all trained ones, and swamp the first losses.
    const std::vector<double> mean = mean_row(name);
    for (int64_t i = stored; i < std::ssize(to); ++i) {
      to[i] = static_cast<float>(mean[(first + i) % mean.size()]);
    }
    return true;
  }
  std::string sample_digest() const { return samples_.hex(); }

 private:
  std::vector<std::string> names_of(const Parameter& parameter) const {
    std::vector<std::string> names = source_.model->names_in_files(parameter.name);
    std::erase_if(names, [&](const std::string& name) { return !file_.contains(name); });
    return names;
  }

  void match(const Parameter& parameter) {
    const std::string path = file_.path().string();
    const std::vector<std::string> present = names_of(parameter);
    if (present.empty()) throw InputError("{}: tensor {} is missing", path, parameter.name);

    std::vector<int64_t> shape = parameter.shape;
    if (has_grown(source_, parameter) && file_.at(present.front()).shape != shape) {
      shape.front() = source_.stored_vocabulary;
    }
    for (const std::string& name : present) {
      if (file_.at(name).shape != shape) {
        throw InputError("{}: tensor {} has the shape [{}], but the config calls for [{}]", path,
                         name, fmt::join(file_.at(name).shape, ", "), fmt::join(shape, ", "));
      }
      if (file_.sample(name) != file_.sample(present.front())) {
        throw InputError("{}: tensors {} and {} differ, but the config makes them one", path,
                         present.front(), name);
      }
      used_.insert(name);
    }
    names_[parameter.name] = present.front();
    samples_.add(file_.sample(present.front()));
  }

  std::vector<double> mean_row(const std::string& name) const {
    const int64_t rows = file_.at(name).shape.front();
    std::vector<float> row(file_.at(name).count / rows);
    std::vector<double> mean(row.size());
    for (int64_t i = 0; i < rows; ++i) {
      file_.read(name, i * std::ssize(row), row);
      for (size_t j = 0; j < row.size(); ++j) mean[j] += row[j] / static_cast<double>(rows);
      progress::beat();
    }
    return mean;
  }

  const ModelSource& source_;
  WeightsReader file_;
  std::map<std::string, std::string> names_;  // each parameter's, in the file
  std::set<std::string> used_;
  Digest samples_;
};

}  // namespace

Source initial_weights(Replica& replica, const ModelSource& model, uint64_t seed) {
  Source random = random_weights(seed, replica.threads());
  if (model.folder.empty()) {
    log::info("starting a new model from random weights");
    return random;
  }
  std::shared_ptr<StoredWeights> stored;
  replica.world().together([&] {
    stored = std::make_shared<StoredWeights>(model);
    stored->match_all(replica.plan().graph.parameters());
  });
  if (model.stored_vocabulary > 0 && replica.plan().request.mode != Mode::training) {
    log::warn("the deck adds tokens that this model never learnt{}",
              model.task->added_tokens_advice());
  }
  // Under ZeRO each rank reads only its slice, so unequal files would blend unnoticed.
  require_agreement(replica.world(), {{"the digest of the weights", stored->sample_digest()}});
  return [stored, random](const Parameter& parameter, int64_t first, std::span<float> to) {
    if (!stored->read(parameter, first, to)) random(parameter, first, to);
  };
}

bool starts_fresh(const ModelSource& model, const Parameter& parameter) {
  // Added tokens may also have taken spare rows.
  const bool has_row_for_each_token =
      parameter.block == no_block && parameter.shape.front() == model.model->sizes().vocabulary;
  if (model.adds_tokens && has_row_for_each_token) return true;
  if (!model.model->is_head(parameter.name)) return false;
  try {
    return StoredWeights(model).lacks_head(parameter);
  } catch (const InputError&) {
    return true;  // a plan needs no weights, and a run reports the fault when it loads them
  }
}

}  // namespace lockstep
