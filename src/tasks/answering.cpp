#include "tasks/answering.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "core/random.h"
#include "tasks/packing.h"

namespace lockstep {
namespace {

Decoding decoding_inputs(Graph& graph) {
  const Value readers = graph.input("answer_boundaries", extents::source_boundaries);
  return {.tokens = id_inputs(graph, "answers", extents::answer_tokens),
          .boundaries = graph.mode() == Mode::generating
                            ? graph.input("beam_boundaries", extents::beam_boundaries)
                            : readers,
          .readers = readers,
          .source_boundaries = graph.input("source_boundaries", extents::source_boundaries)};
}

// Each row is a sequence of its own. The decoder has no rows yet.
Feed pack_sources(std::span<const Drawn> sources) {
  Packer packer;
  std::vector<int32_t> boundaries{0};
  int64_t longest = 0;
  for (const Drawn& drawn : sources) {
    const Example& example = drawn.example;
    auto start = example.tokens.begin();
    for (size_t i = 0; i < example.row_lengths.size(); start += example.row_lengths[i++]) {
      packer.add({.tokens = {start, start + example.row_lengths[i]}}, draw(drawn.key, i + 1));
    }
    boundaries.push_back(boundaries.back() + static_cast<int32_t>(example.tokens.size()));
    longest = std::max(longest, std::ssize(example.tokens));
  }
  Feed feed = std::move(packer).finish();
  feed.sizes[extents::source_boundaries] = std::ssize(boundaries);
  feed.sizes[extents::longest_source] = longest;
  feed.sizes[extents::memory] = boundaries.back();
  feed.columns["source_boundaries"] = std::move(boundaries);
  feed.columns["answer_boundaries"] = {0};
  return feed;
}

// The next example's answer, as labels and, one place later, as the decoder's input.
void add_answer(Feed& feed, std::span<const int32_t> answer, int32_t start_token, uint64_t key) {
  std::vector<int32_t>& labels = feed.columns["labels"];
  for (size_t i = 0; i < answer.size(); ++i) {
    feed.columns["answers"].push_back(i == 0 ? start_token : answer[i - 1]);
    feed.columns[keys_column(extents::answer_tokens)].push_back(
        static_cast<int32_t>(draw(draw(key, 0), i)));
    labels.push_back(answer[i]);
  }
  feed.columns["answer_boundaries"].push_back(static_cast<int32_t>(labels.size()));
  feed.sizes[extents::answer_tokens] = feed.sizes[extents::targets] = std::ssize(labels);
  feed.sizes[extents::most_readers] = feed.sizes[extents::longest_answer] =
      std::max(feed.sizes[extents::longest_answer], std::ssize(answer));
}

// A row for each answer or beam that goes on. Request 0 is that of the source `first_source`.
void add_next_tokens(Feed& feed, size_t first_source, int32_t start_token,
                     std::span<const Running> running) {
  std::vector<int32_t>& tokens = feed.columns["answers"];
  std::vector<int32_t>& readers = feed.columns["answer_boundaries"];
  readers.assign(feed.sizes[extents::source_boundaries], 0);
  feed.columns["beam_boundaries"] = {0};
  for (const Running& one : running) {
    feed.columns["predicted_rows"].push_back(static_cast<int32_t>(tokens.size()));
    tokens.push_back(one.chosen.empty() ? start_token : one.chosen.back());
    feed.columns["beam_boundaries"].push_back(static_cast<int32_t>(tokens.size()));
    add_to_cache(feed, one.first_row, std::ssize(one.chosen), 1);
    ++readers[first_source + one.request + 1];
  }
  feed.sizes[extents::most_readers] = std::ranges::max(readers);
  std::partial_sum(readers.begin(), readers.end(), readers.begin());
  feed.sizes[extents::answer_tokens] = feed.sizes[extents::predictions] = std::ssize(tokens);
  feed.sizes[extents::beam_boundaries] = std::ssize(tokens) + 1;
  feed.sizes[extents::longest_answer] = 1;
}

// The same examples, once their sources are remembered.
Feed without_sources(const Feed& first) {
  Feed feed = Packer().finish();
  feed.columns["source_boundaries"] = first.columns.at("source_boundaries");
  for (const Extent kept : {extents::source_boundaries, extents::longest_source, extents::memory}) {
    feed.sizes[kept] = first.sizes[kept];
  }
  return feed;
}

}  // namespace

AnsweringTask::AnsweringTask(const TaskSetup& setup)
    : Task(setup), model_(setup.model_as<EncoderDecoder>("an encoder and a decoder, such as t5")) {}

void AnsweringTask::reserve_answers(Sizes& capacity, int64_t at_once,
                                    const GenerationRequest& request) const {
  const int64_t beams = request.rules.num_beams, rows = request.max_tokens + 1;
  const int64_t vocabulary = model_.sizes().vocabulary;
  capacity[extents::source_boundaries] =
      (capacity[extents::boundaries] - 1) / sequences_per_example() + 1;
  capacity[extents::memory] = capacity[extents::tokens];
  capacity[extents::predictions] = at_once * beams;
  capacity[extents::beam_boundaries] = at_once * beams + 1;
  capacity[extents::answer_tokens] = capacity[extents::targets] =
      std::max(capacity[extents::answer_tokens], at_once * std::max<int64_t>(beams, 2));
  capacity[extents::most_readers] = std::max(capacity[extents::longest_answer], beams);
  capacity[extents::context] = at_once * beams * rows;
  capacity[extents::longest_context] = rows;
  reserve_choices(capacity, vocabulary);
  if (beams == 1) return;
  capacity[extents::inherited] = at_once * (beams - 1) * rows;
  // Enough that `beams` go on even if all end tokens come first.
  const std::set ends(request.rules.end_tokens.begin(), request.rules.end_tokens.end());
  capacity[extents::ranked_tokens] = std::min((1 + std::ssize(ends)) * beams, vocabulary);
}

void AnsweringTask::build(Graph& graph) const {
  const Value encoded = model_.encode(graph, text_inputs(graph));
  Value states = model_.decode(graph, encoded, decoding_inputs(graph));
  if (graph.mode() == Mode::generating) states = scored_rows(graph, states);
  score_or_choose_words(graph, model_.word_head(graph, states), deck());
}

Feed AnsweringTask::pack_evaluated(std::span<const Drawn> examples) const {
  std::vector<Drawn> sources;
  for (const Drawn& drawn : examples) sources.push_back({source_of(drawn.example), drawn.key});
  return pack_sources(sources);
}

Feed AnsweringTask::pack(std::span<const Drawn> examples) const {
  Feed feed = pack_evaluated(examples);
  for (const Drawn& drawn : examples) add_answer(feed, answer_of(drawn), start_[0], drawn.key);
  sort_ids(feed, "answers");
  return feed;
}

// A finished answer costs no more rows.
std::vector<std::vector<int32_t>> AnsweringTask::write(Feed sources,
                                                       std::span<const GenerationRequest> requests,
                                                       Runner& runner) const {
  std::vector<std::vector<int32_t>> answers;
  const auto pack = [&](std::span<const Running> running) {
    Feed feed = std::exchange(sources, without_sources(sources));
    add_next_tokens(feed, answers.size(), start_[0], running);
    return feed;
  };
  while (!requests.empty()) {
    const int64_t beams = requests[0].rules.num_beams;
    const size_t count =
        std::min(std::ssize(requests), runner.capacity()[extents::predictions] / beams);
    const auto more = (beams > 1 ? search_beams : generate)(
        runner, {model_.sizes().vocabulary, pack, extents::answer_tokens}, requests.first(count));
    answers.insert(answers.end(), more.begin(), more.end());
    requests = requests.subspan(count);
  }
  return answers;
}

std::vector<std::vector<int32_t>> AnsweringTask::answer(const Evaluated& done,
                                                        const GenerationRequest& request,
                                                        Runner& runner) const {
  return write(without_sources(pack_evaluated(done.examples)),
               std::vector(done.examples.size(), request), runner);
}

std::vector<std::vector<int32_t>> AnsweringTask::answer(std::span<const Prompt> prompts,
                                                        const GenerationRequest& request,
                                                        Runner& runner) const {
  const Sizes& capacity = runner.capacity();
  std::vector<std::vector<int32_t>> answers;
  while (answers.size() < prompts.size()) {
    std::vector<Drawn> sources;
    std::vector<GenerationRequest> requests;
    int64_t tokens = 0;
    for (const Prompt& prompt : prompts.subspan(answers.size())) {
      tokens += std::ssize(prompt.example.tokens);
      const bool is_full = tokens > capacity[extents::tokens] ||
                           std::ssize(sources) + 1 == capacity[extents::source_boundaries];
      if (is_full && !sources.empty()) break;
      sources.push_back({prompt.example});
      requests.emplace_back(request).key = prompt.key;
    }
    std::ranges::move(write(pack_sources(sources), requests, runner), std::back_inserter(answers));
  }
  return answers;
}

}  // namespace lockstep
