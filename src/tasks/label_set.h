#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/fields.h"
#include "data/records/format.h"
#include "models/config_reader.h"

// The classes of a head: found in the training data, and kept in the model's config.
namespace lockstep {

// An example's labels as its record spells them, so that shards do not depend on their numbers.
inline constexpr Column tag_column{"tag"};

inline constexpr int64_t most_classes = 50'000;

// transformers' problem_type.
enum class Problem : uint8_t { single_label, multi_label, regression };

// Refuses a label that is missing, or spelled as programs write a missing one.
class LabelReader {
 public:
  // The deck's `key` lists the spellings that are `real` classes.
  LabelReader(std::span<const std::string> real, std::string_view key) : real_(real), key_(key) {}

  // A name, number or flag, as text.
  std::string label_in(const Field& field) const;
  void check(const std::string& label, const Field& place) const;

 private:
  std::span<const std::string> real_;
  std::string_view key_;
};

// Those of tag_column or, in a shard that the user wrote, the numbers among `labels`.
std::vector<std::string> tags_of(const Example& example);

// The labels that some data has.
struct LabelSurvey {
  Problem problem = Problem::single_label;
  bool are_numbers = false;
  std::map<std::string, std::string> labels;  // each with its first place

  // Of data.train, if it is here. `read` gives a record's labels, `observe` each example's, and
  // the search ends when that gives false.
  using Read = std::function<std::vector<std::string>(const Format&, const Record&)>;
  using Observe = std::function<bool(const std::vector<std::string>&, const std::string& where)>;
  void search(const Deck& deck, std::vector<Format> formats, const Read& read,
              const Observe& observe = {});
  // Tells class numbers from names, and refuses labels that could be either, or slips of the pen.
  // `advice` says how to settle it.
  void settle(std::string_view advice);

  Fields to_fields() const;
  static LabelSurvey from(const Fields& fields);
};

class LabelSet {
 public:
  LabelSet() = default;
  // Those of the survey, numbered as the config has them if it has them all. Without any, the
  // config's own. It writes them to the config.
  LabelSet(const LabelSurvey& found, HeadKind head, ModelConfig& config);

  Problem problem() const { return problem_; }
  int64_t size() const { return std::ssize(names_); }
  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& label) const { return numbers_.contains(label); }
  // Whether the model's head was trained for other labels, and so is of no use.
  bool outdates_head() const { return outdates_head_; }
  // One that training lacks is an InputError with the cause alone.
  int32_t number_of(const std::string& label) const;

 private:
  bool take_from(const ModelConfig& config, const LabelSurvey& found, bool is_meant);
  void compare_with_head(const ModelConfig& stored, const LabelSurvey& found);
  void write_to(ModelConfig& config, HeadKind head) const;

  Problem problem_ = Problem::single_label;
  std::vector<std::string> names_;
  std::map<std::string, int32_t> numbers_;  // by each spelling that may occur
  bool is_from_data_ = false;
  bool outdates_head_ = false;
};

}  // namespace lockstep
