#include "metrics/porter_stemmer.h"

#include <initializer_list>
#include <map>
#include <string_view>

namespace lockstep {
namespace {

// c for each consonant and v for each vowel. A y after a consonant is a vowel.
std::string shape_of(std::string_view word) {
  std::string shape;
  for (const char letter : word) {
    const bool is_vowel = std::string_view("aeiou").find(letter) != std::string_view::npos ||
                          (letter == 'y' && shape.ends_with('c'));
    shape += is_vowel ? 'v' : 'c';
  }
  return shape;
}

// Porter's m: how often a consonant follows a vowel.
int measure_of(std::string_view stem) {
  const std::string shape = shape_of(stem);
  int measure = 0;
  for (size_t at = 1; at < shape.size(); ++at) measure += shape[at - 1] > shape[at] ? 1 : 0;
  return measure;
}

bool ends_in_short_syllable(std::string_view stem) {
  const std::string shape = shape_of(stem);
  return shape == "vc" || (shape.ends_with("cvc") && (stem.back() < 'w' || stem.back() > 'y'));
}

std::string_view without_last(std::string_view word, size_t letters) {
  return word.substr(0, word.size() - letters);
}

struct SuffixRule {
  std::string_view suffix;
  std::string_view replacement;
};

// Only the first suffix that fits is tried. True if there is one.
bool replace_suffix(std::string& word, int least_measure, std::initializer_list<SuffixRule> rules) {
  for (const auto& [suffix, replacement] : rules) {
    if (!word.ends_with(suffix)) continue;
    if (measure_of(without_last(word, suffix.size())) >= least_measure) {
      word.replace(word.size() - suffix.size(), suffix.size(), replacement);
    }
    return true;
  }
  return false;
}

void strip_plural(std::string& word) {
  const std::string_view from_ies = word.size() == 4 ? "ie" : "i";
  replace_suffix(word, 0, {{"sses", "ss"}, {"ies", from_ies}, {"ss", "ss"}, {"s", ""}});
}

void strip_ed_or_ing(std::string& word) {
  if (replace_suffix(word, 0, {{"ied", word.size() == 4 ? "ie" : "i"}})) return;
  if (replace_suffix(word, 1, {{"eed", "ee"}})) return;
  const size_t suffix = word.ends_with("ed") ? 2 : word.ends_with("ing") ? 3 : 0;
  const std::string shape = shape_of(without_last(word, suffix));
  if (suffix == 0 || shape.find('v') == std::string::npos) return;
  word.resize(shape.size());
  if (replace_suffix(word, 0, {{"at", "ate"}, {"bl", "ble"}, {"iz", "ize"}})) return;
  if (shape.ends_with('c') && without_last(word, 1).ends_with(word.back())) {
    if (word.back() != 'l' && word.back() != 's' && word.back() != 'z') word.pop_back();
  } else if (measure_of(word) == 1 && ends_in_short_syllable(word)) {
    word += 'e';
  }
}

// clang-format off
void strip_double_suffix(std::string& word) {
  replace_suffix(word, 1, {{"alli", "al"}});
  if (word.ends_with("logi")) replace_suffix(word, 1, {{"ogi", "og"}});
  replace_suffix(word, 1, {
      {"ational", "ate"}, {"tional", "tion"}, {"enci", "ence"}, {"anci", "ance"}, {"izer", "ize"},
      {"bli", "ble"}, {"entli", "ent"}, {"eli", "e"}, {"ousli", "ous"}, {"ization", "ize"},
      {"ation", "ate"}, {"ator", "ate"}, {"alism", "al"}, {"iveness", "ive"}, {"fulness", "ful"},
      {"ousness", "ous"}, {"aliti", "al"}, {"iviti", "ive"}, {"biliti", "ble"}, {"fulli", "ful"}});
}

void strip_single_suffixes(std::string& word) {
  replace_suffix(word, 1, {
      {"icate", "ic"}, {"ative"}, {"alize", "al"}, {"iciti", "ic"}, {"ical", "ic"}, {"ful"},
      {"ness"}});
  if (word.ends_with("ion") && !word.ends_with("sion") && !word.ends_with("tion")) return;
  replace_suffix(word, 2, {
      {"al"}, {"ance"}, {"ence"}, {"er"}, {"ic"}, {"able"}, {"ible"}, {"ant"}, {"ement"}, {"ment"},
      {"ent"}, {"ion"}, {"ou"}, {"ism"}, {"ate"}, {"iti"}, {"ous"}, {"ive"}, {"ize"}});
}
// clang-format on

void tidy_ending(std::string& word) {
  if (word.ends_with('e')) {
    const std::string_view stem = without_last(word, 1);
    if (measure_of(stem) > (ends_in_short_syllable(stem) ? 1 : 0)) word.pop_back();
  }
  if (word.ends_with("ll")) replace_suffix(word, 2, {{"l", ""}});
}

}  // namespace

std::string porter_stem(std::string word) {
  static const std::map<std::string_view, const char*> irregular{
      {"sky", "sky"},       {"skies", "sky"},       {"dying", "die"},       {"lying", "lie"},
      {"tying", "tie"},     {"news", "news"},       {"inning", "inning"},   {"innings", "inning"},
      {"outing", "outing"}, {"outings", "outing"},  {"canning", "canning"}, {"cannings", "canning"},
      {"howe", "howe"},     {"proceed", "proceed"}, {"exceed", "exceed"},   {"succeed", "succeed"}};
  if (const auto found = irregular.find(word); found != irregular.end()) return found->second;
  if (word.size() <= 2) return word;
  strip_plural(word);
  strip_ed_or_ing(word);
  if (word.size() > 2 && word.ends_with('y') && shape_of(word).ends_with("cv")) word.back() = 'i';
  strip_double_suffix(word);
  strip_single_suffixes(word);
  tidy_ending(word);
  return word;
}

}  // namespace lockstep
