#pragma once

#include <any>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct DeckKey;

// A choice of `task`, with the section of the deck that has its name.
struct TaskSection {
  std::string_view name;
  std::any options;
  std::vector<DeckKey> (*keys)(std::any& options) = nullptr;  // null if it has none
};

// A run's settings. Defaults, ranges and meanings are in keys.cpp, so get one from load_deck
// or parse_deck. Choices are in lower case; `null` and `auto` are an empty optional, string or
// list.
struct Deck {
  std::string task;
  std::optional<int64_t> edition;  // see keeps_first_edition
  struct {
    std::string from;
    std::string revision;
    std::string config;  // a JSON object, "{}" by default
    std::string tokenizer;
    std::vector<std::string> add_tokens;
    std::optional<double> dropout;
    std::vector<std::string> freeze;
  } model;
  struct {
    std::vector<std::string> train;
    std::vector<std::string> valid;
    std::optional<int64_t> max_length;
    bool shuffle{};
    std::string format;
    bool skip_bad{};
    std::vector<double> weights;
    std::map<std::string, std::string> columns;  // a task's field: the file's name for it
    std::optional<double> valid_fraction;
    double max_dropped{};
    bool pack{};
    bool synthetic{};
  } data;
  std::vector<TaskSection> tasks;
  struct {
    std::optional<int64_t> rank;  // absent without LoRA
    double alpha{};
    double dropout{};
    std::vector<std::string> targets;
    std::string quantize;
  } lora;
  struct {
    int64_t size{};
    std::optional<int64_t> micro_tokens;
  } batch;
  struct {
    std::string name;
    double lr{};
    std::pair<double, double> betas;
    double eps{};
    double weight_decay{};
    std::optional<double> clip;  // positive, or absent: a deck's 0 means no clipping too
    double momentum{};
    std::string state;  // fp32 or bf16
  } optimizer;
  struct {
    std::string name;  // constant, linear, cosine, noam, noamwd or wsd
    int64_t warmup_steps{};
    double warmup_fraction{};
    double min_ratio{};
    double decay_fraction{};
  } schedule;
  struct {
    std::optional<int64_t> steps;
    int64_t epochs{};
    int64_t seed{};
    std::string branch_from;
    int64_t eval_every{};  // for the four cadences, 0 is never
    int64_t save_every{};
    int64_t check_every{};
    int64_t audit_every{};
    std::optional<double> save_interval;  // seconds
    bool eval_first{};
    int64_t keep{};
    std::optional<int64_t> keep_every;
    bool keep_best{};
    std::string best_metric;
    std::optional<int64_t> patience;
    std::optional<double> time_limit;  // seconds
    double log_interval{};             // seconds
    bool profile{};
    int64_t profile_steps{};
  } train;
  std::string device;     // auto, cpu or cuda
  std::string precision;  // auto, fp32, bf16 or fp16
  struct {
    double initial{};
    int64_t window{};
    double min{};
    bool dynamic{};
  } loss_scale;
  struct {
    std::optional<int64_t> zero;
    std::string recompute;         // auto, none or block
    std::optional<int64_t> limit;  // bytes
    bool reuse{};
    std::string offload;
  } memory;
  struct {
    // The fewest ranks that the pinned axes need.
    int64_t model_ranks() const {
      return tensor.value_or(1) * context.value_or(1) * pipeline.value_or(1) * experts.value_or(1);
    }

    double timeout{};  // seconds
    std::optional<int64_t> threads;
    std::optional<int64_t> tensor;
    std::optional<int64_t> context;
    std::optional<int64_t> pipeline;
    std::optional<int64_t> experts;
    bool reproducible{};
    std::string reduce_in;
    int64_t restarts{};
  } parallel;
  struct {
    int64_t max_tokens{};
    double temperature{};
    int64_t top_k{};
    double top_p{};
    std::string sample;  // auto, true or false
    std::optional<int64_t> beams;
    std::optional<double> length_penalty;
    bool generation_config{};
  } predict;
  struct Export {
    std::string dtype = "fp32";
    bool merge = true;
  } exports;
  std::string output;

  // A run keeps the rows and the update rule that it began with, even where later runs get better
  // ones. CHANGELOG.md lists what differs.
  bool keeps_first_edition() const { return edition == 1; }
  bool validates() const { return !data.valid.empty() || data.valid_fraction; }

  // The values in the section of the chosen task.
  template <class Options>
  const Options& options() const {
    return std::any_cast<const Options&>(find_task(task)->options);
  }
  const TaskSection* find_task(std::string_view name) const;  // or null

  // The start of an error about a key: "deck.yaml: line 7: batch.size", "command line: batch.size"
  // or, for a default, "deck.yaml: batch.size". Keys inside model.config have origins too.
  std::string where(std::string_view key) const;
  bool is_overridden(std::string_view key) const;
  // Whether the user has set it. In a saved deck, only a value that is not the default says so.
  bool states(std::string_view key) const;

  // What to fetch of a name on the hub.
  std::string revision_of(const std::string& name) const;

  std::string file;
  bool is_saved = false;  // the file spells out every key, so naming one says nothing
  std::map<std::string, std::string, std::less<>> origins;
  std::set<std::string, std::less<>> repeated;  // lists that were gathered from several overrides
  std::map<std::string, std::string> commits;   // by hub name: those that a resumed run began with
};

// `overrides` are the command line's "a.b=value". Every fault is an InputError. Whether the
// settings suit each other is left to check_deck.
Deck load_deck(const std::filesystem::path& file, std::vector<TaskSection> tasks,
               std::span<const std::string> overrides = {});
Deck parse_deck(std::string_view yaml, const std::string& file, std::vector<TaskSection> tasks,
                std::span<const std::string> overrides = {});

// The section `export` of a saved deck, which may be empty. Overrides of other keys are refused.
Deck::Export parse_export_keys(std::string_view yaml, const std::string& file,
                               std::span<const std::string> overrides);

// Every key with its value; it loads back to the same settings.
std::string to_yaml(const Deck& deck);

struct Setting {
  std::string key;
  std::string value;     // one line of YAML, the same for equal values however they were spelled
  bool defines_run;      // if so, a resume must not change it
  std::string fallback;  // the default, spelled likewise
};
// All keys, always in the same order.
std::vector<Setting> settings_of(const Deck& deck);

}  // namespace lockstep
