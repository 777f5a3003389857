// Papineni et al., "BLEU: a Method for Automatic Evaluation of Machine Translation", 2002.
#include "metrics/bleu.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "core/strings.h"
#include "files/utf8.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

using Phrase = std::vector<std::string>;

bool is_ascii_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_stop(char letter) { return letter == '.' || letter == ','; }

// Puts spaces around one letter of each pair that `splits`. Pairs do not overlap.
template <class Splits>
std::string spaced(std::string_view text, int which, const Splits& splits) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i + 1 == text.size() || !splits(text[i], text[i + 1])) {
      result += text[i];
      continue;
    }
    result += which == 0 ? std::string{' ', text[i], ' ', text[i + 1]}
                         : std::string{text[i], ' ', text[i + 1], ' '};
    ++i;
  }
  return result;
}

Phrase words_by_13a(std::string_view given) {
  std::string line(stripped(given)), text = " ";
  for (const auto& [from, to] : {std::pair{"<skipped>", ""},
                                 {"-\n", ""},
                                 {"&quot;", "\""},
                                 {"&amp;", "&"},
                                 {"&lt;", "<"},
                                 {"&gt;", ">"}}) {
    line = replaced(line, from, to);
  }
  constexpr std::string_view symbols = R"({|}~[\]^_`!"#$%&()*+:;<=>?@/)";
  for (const char letter : line) {
    text += symbols.find(letter) == std::string_view::npos ? std::string{letter}
                                                           : std::string{' ', letter, ' '};
  }
  text = spaced(text + ' ', 1, [](char a, char b) { return !is_ascii_digit(a) && is_stop(b); });
  text = spaced(text, 0, [](char a, char b) { return is_stop(a) && !is_ascii_digit(b); });
  text = spaced(text, 1, [](char a, char b) { return is_ascii_digit(a) && b == '-'; });

  Phrase words;
  for (size_t start = 0, at = 0; at < text.size();) {
    const size_t end = at;
    if (!is_python_space(next_character(text, at))) continue;
    if (end > start) words.push_back(text.substr(start, end - start));
    start = at;
  }
  return words;
}

std::map<Phrase, int> count_ngrams(const Phrase& words) {
  std::map<Phrase, int> counts;
  for (auto first = words.begin(); first != words.end(); ++first) {
    for (int n = 1; n <= Bleu::orders && n <= words.end() - first; ++n) {
      ++counts[Phrase(first, first + n)];
    }
  }
  return counts;
}

}  // namespace

Bleu Bleu::of(std::string_view text, std::span<const std::string> references) {
  const Phrase words = words_by_13a(text);
  std::map<Phrase, int> allowed;
  std::pair<int64_t, int64_t> closest{INT64_MAX, 0};  // its distance from ours, and its length
  for (const std::string& reference : references) {
    const Phrase own = words_by_13a(reference);
    closest = std::min(closest, {std::abs(std::ssize(own) - std::ssize(words)), std::ssize(own)});
    for (const auto& [ngram, count] : count_ngrams(own)) {
      allowed[ngram] = std::max(allowed[ngram], count);
    }
  }
  Bleu bleu{.reference_words = static_cast<double>(closest.second)};
  for (const auto& [ngram, count] : count_ngrams(words)) {
    bleu.written.at(ngram.size() - 1) += count;
    bleu.matched.at(ngram.size() - 1) += std::min(count, allowed[ngram]);
  }
  return bleu;
}

double Bleu::score() const {
  if (matched[0] == 0 || written.back() == 0) return 0;
  double logarithm = std::min(0.0, 1 - reference_words / written[0]), stand_in = 1;
  for (int n = 0; n < orders; ++n) {
    if (matched.at(n) == 0) stand_in /= 2;
    logarithm += std::log((matched.at(n) > 0 ? matched.at(n) : stand_in) / written.at(n)) / orders;
  }
  return 100 * std::exp(logarithm);
}

}  // namespace lockstep
