#include "data/records/record.h"

#include <cmath>

#include "core/error.h"
#include "files/json.h"
#include "files/quantities.h"
#include "files/utf8.h"

namespace lockstep {

struct Field::Whole {
  std::string where;
  Json value;
  const char* item = nullptr;  // what a list that was not JSON calls its items
};

Field::Field(const Whole* whole, const Json* value, std::string path)
    : whole_(whole), value_(value), path_(std::move(path)) {}

Field Field::operator[](std::string_view name) const {
  if (exists() && !value_->is_object()) expected(fmt::format("an object with \"{}\"", name));
  return {whole_, &member(*value_, name),
          path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name)};
}

bool Field::exists() const { return !value_->is_null(); }
bool Field::is_text() const { return value_->is_string(); }
bool Field::is_list() const { return value_->is_array(); }

const std::string& Field::text() const {
  if (!is_text()) expected("a string");
  return value_->get_ref<const std::string&>();
}

double Field::number() const {
  if (value_->is_number()) return value_->get<double>();
  const std::optional<double> spelled = is_text() ? parse_number(text()) : std::nullopt;
  if (!spelled) expected("a number");
  return *spelled;
}

int64_t Field::integer() const {
  if (value_->is_boolean()) return value_->get<bool>() ? 1 : 0;
  const double value = number();
  if (value != std::floor(value) || std::abs(value) > 0x1p53) expected("a whole number");
  return static_cast<int64_t>(value);
}

std::vector<Field> Field::items() const {
  if (!is_list()) expected("a list");
  std::vector<Field> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) {
    items.push_back({whole_, &item,
                     whole_->item != nullptr ? fmt::format("{} {}", whole_->item, items.size() + 1)
                                             : fmt::format("{}[{}]", path_, items.size())});
  }
  return items;
}

std::vector<std::string> Field::texts() const {
  if (is_text()) return {text()};
  if (!is_list()) expected("a list of strings");
  std::vector<std::string> texts;
  for (const Field& item : items()) texts.push_back(item.text());
  return texts;
}

std::string Field::json() const { return json_text(*value_); }

std::string Field::where() const {
  return path_.empty() ? whole_->where : whole_->where + ": " + path_;
}

void Field::fail(std::string_view cause) const { throw InputError("{}: {}", where(), cause); }

void Field::expected(std::string_view what) const {
  fail(exists() ? fmt::format("expected {}, but found {}", what, excerpt(json()))
                : fmt::format("missing; expected {}", what));
}

Record::Record(std::shared_ptr<const Whole> whole)
    : Field(whole.get(), &whole->value, ""), owned_(std::move(whole)) {}

Record Record::of_text(std::string where, std::string text) {
  return Record(std::make_shared<Whole>(Whole{std::move(where), std::move(text)}));
}

Record Record::of_list(std::string where, const char* item, const std::vector<std::string>& texts) {
  return Record(std::make_shared<Whole>(Whole{std::move(where), texts, item}));
}

Record Record::of_json(std::string where, std::string_view json, int64_t first_line) {
  Json object = parse_json_object(json, where, first_line);
  return Record(std::make_shared<Whole>(Whole{std::move(where), std::move(object)}));
}

}  // namespace lockstep
