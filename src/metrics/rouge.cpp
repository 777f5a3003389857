#include "metrics/rouge.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>

#include "core/strings.h"
#include "files/utf8.h"
#include "metrics/porter_stemmer.h"
#include "tokenizer/unicode/unicode.h"

namespace lockstep {
namespace {

using Words = std::vector<uint64_t>;

// Numbers ROUGE's words: runs of a-z and 0-9, stemmed if longer than three.
class Lexicon {
 public:
  Words words_of(std::string_view text) {
    const std::string lower = in_lower_case(text);
    const auto in_word = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9'); };
    Words words;
    for (auto end = lower.begin(); end != lower.end();) {
      const auto start = std::find_if(end, lower.end(), in_word);
      end = std::find_if_not(start, lower.end(), in_word);
      if (start == end) break;
      const std::string word(start, end);
      const std::string stem = word.size() > 3 ? porter_stem(word) : word;
      words.push_back(numbers_.try_emplace(stem, numbers_.size()).first->second);
    }
    return words;
  }

  // To rouge-score, a newline always ends a sentence.
  std::vector<Words> lines_of(Sentences sentences) {
    std::vector<Words> lines;
    for (const std::string_view sentence : sentences) {
      for (const std::string& line : split_at(sentence, "\n")) lines.push_back(words_of(line));
    }
    return lines;
  }

 private:
  std::unordered_map<std::string, uint64_t> numbers_;
};

Words joined(const std::vector<Words>& sentences) {
  Words all;
  for (const Words& words : sentences) all.insert(all.end(), words.begin(), words.end());
  return all;
}

Words bigrams_of(const Words& words) {
  Words bigrams;
  for (size_t i = 1; i < words.size(); ++i) bigrams.push_back(words[i - 1] << 32 | words[i]);
  return bigrams;
}

// Each counts as often as both have it.
size_t count_shared(Words some, Words others) {
  std::ranges::sort(some);
  std::ranges::sort(others);
  Words shared;
  std::ranges::set_intersection(some, others, std::back_inserter(shared));
  return shared.size();
}

double f1_of(size_t hits, const Words& summary, const Words& reference) {
  return hits == 0 ? 0 : 2.0 * hits / (summary.size() + reference.size());
}

double overlap_f1(const Words& summary, const Words& reference) {
  return f1_of(count_shared(summary, reference), summary, reference);
}

// The places in `reference` of a longest common subsequence: of several, rouge-score's.
std::vector<size_t> common_subsequence(const Words& summary, const Words& reference) {
  const size_t width = summary.size();
  std::vector<bool> skips_summary(reference.size() * width);  // a bit a cell, to go back by
  std::vector<int> above(width + 1);
  std::vector<int> lengths(width + 1);
  for (size_t i = 0; i < reference.size(); ++i, std::swap(above, lengths)) {
    for (size_t j = 0; j < width; ++j) {
      skips_summary[i * width + j] = lengths[j] > above[j + 1];
      lengths[j + 1] =
          reference[i] == summary[j] ? above[j] + 1 : std::max(lengths[j], above[j + 1]);
    }
  }
  std::vector<size_t> places;
  for (size_t i = reference.size(), j = width; i > 0 && j > 0;) {
    const bool same = reference[i - 1] == summary[j - 1];
    const bool skip = skips_summary[(i - 1) * width + j - 1];
    if (same) places.push_back(i - 1);
    if (same || skip) --j;
    if (same || !skip) --i;
  }
  return places;
}

// Of each sentence of the reference, those in its common subsequence with any of the summary.
Words words_in_subsequences(const std::vector<Words>& summary,
                            const std::vector<Words>& reference) {
  Words found;
  for (const Words& wanted : reference) {
    std::set<size_t> places;
    for (const Words& sentence : summary) {
      for (const size_t place : common_subsequence(sentence, wanted)) places.insert(place);
    }
    for (const size_t place : places) found.push_back(wanted[place]);
  }
  return found;
}

// Of words as they are written, between spaces.
std::vector<std::string> trigrams_of(std::string_view sentence) {
  std::vector<std::string> words(1);
  for (size_t at = 0; at < sentence.size();) {
    if (const char32_t character = next_character(sentence, at); !is_python_space(character)) {
      append_utf8(words.back(), character);
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  std::vector<std::string> trigrams;
  for (size_t i = 2; i < words.size() && !words[i].empty(); ++i) {
    trigrams.push_back(words[i - 2] + " " + words[i - 1] + " " + words[i]);
  }
  return trigrams;
}

}  // namespace

Rouge rouge(Sentences summary, Sentences reference) {
  Lexicon lexicon;
  const std::vector<Words> given_lines = lexicon.lines_of(summary);
  const std::vector<Words> wanted_lines = lexicon.lines_of(reference);
  const Words given = joined(given_lines);
  const Words wanted = joined(wanted_lines);
  const size_t hits = count_shared(words_in_subsequences(given_lines, wanted_lines), given);
  return {.one = overlap_f1(given, wanted),
          .two = overlap_f1(bigrams_of(given), bigrams_of(wanted)),
          .l = f1_of(common_subsequence(given, wanted).size(), given, wanted),
          .l_sum = f1_of(hits, given, wanted)};
}

std::vector<int> greedy_rouge_labels(Sentences document, Sentences reference, int most) {
  Lexicon lexicon;
  const Words wanted = joined(lexicon.lines_of(reference));
  const Words wanted_bigrams = bigrams_of(wanted);
  std::vector<Words> sentences;
  for (const std::string& sentence : document) sentences.push_back(lexicon.words_of(sentence));

  std::set<size_t> taken;
  const auto score_with = [&](size_t candidate) {
    std::set<size_t> all = taken;
    all.insert(candidate);
    Words given;
    for (const size_t i : all) given.insert(given.end(), sentences[i].begin(), sentences[i].end());
    return overlap_f1(given, wanted) + overlap_f1(bigrams_of(given), wanted_bigrams);
  };
  std::vector<int> labels(document.size());
  for (double best_score = 0; std::ssize(taken) < most;) {
    size_t best = sentences.size();
    for (size_t i = 0; i < sentences.size(); ++i) {
      // Equal fractions can round differently, and the earlier sentence should win.
      if (const double score = score_with(i); score > best_score + 1e-12) {
        best_score = score;
        best = i;
      }
    }
    if (best == sentences.size()) break;
    taken.insert(best);
    labels[best] = 1;
  }
  return labels;
}

std::vector<size_t> pick_with_trigram_blocking(Sentences document, std::span<const float> scores,
                                               int most) {
  std::vector<size_t> order(std::min(document.size(), scores.size()));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return scores[i]; });
  std::vector<size_t> taken;
  std::set<std::string> used;
  for (size_t i = 0; i < order.size() && std::ssize(taken) < most; ++i) {
    const std::vector<std::string> trigrams = trigrams_of(document[order[i]]);
    if (std::ranges::any_of(trigrams, [&](const auto& t) { return used.contains(t); })) continue;
    used.insert(trigrams.begin(), trigrams.end());
    taken.push_back(order[i]);
  }
  return taken;
}

}  // namespace lockstep
