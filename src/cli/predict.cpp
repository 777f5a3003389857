#include <unistd.h>

#include <future>
#include <iostream>

#include "cli/commands.h"
#include "cli/trained_model.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/random.h"
#include "core/strings.h"
#include "files/utf8.h"
#include "runtime/initial_weights.h"
#include "runtime/runner.h"
#include "tasks/deck_checks.h"

namespace lockstep::cli {
namespace {

void require_utf8(const std::string& text, const std::string& where) {
  if (valid_utf8_length(text) < text.size()) throw InputError("{}: it is not UTF-8", where);
}

// Of the prompts that this thread has read since it last asked.
void report_coverage(const Tokenizer& tokenizer, const std::string& where) {
  const Coverage coverage = tokenizer.take_coverage();
  if (coverage.lost_bytes > 0) log::warn("{}: {}", where, coverage.loss());
}

Prompt prompt_of(const Deck& deck, const Task& task, const Record& record, uint64_t number) {
  return {record, task.read_prompt(record),
          random_key(deck.train.seed, Purpose::sampling, {number})};
}

// All are read before the weights are, so that a fault shows at once and before any output.
std::vector<Prompt> read_prompts(const Deck& deck, const Task& task,
                                 const PredictOptions& options) {
  if (options.prompt) {
    require_utf8(*options.prompt, "--prompt");
    return {prompt_of(deck, task, Record::of_text("--prompt", *options.prompt), 0)};
  }
  if (options.input.empty()) {
    if (task.converses()) return {};
    throw InputError("command line: task {} needs --prompt or --input", deck.task);
  }
  const Formats formats = prompt_formats(
      {.offered = task.formats(), .forced = deck.data.format, .columns = deck.data.columns});
  std::vector<Prompt> prompts;
  for_each_record(options.input, formats, [&](const Format& format, const Record& record) {
    const Record own = format.as_prompt ? format.as_prompt(record) : record;
    prompts.push_back(prompt_of(deck, task, own, prompts.size()));
    progress::beat();
  });
  if (prompts.empty()) throw InputError("{}: it holds no prompt", options.input);
  return prompts;
}

std::vector<Prediction> answer(Replica& replica, std::span<const Prompt> prompts) {
  progress::at("generating");
  ReplicaRunner runner(replica);
  std::vector<Prediction> predictions = replica.task().predict(prompts, runner);
  runner.finish();
  return predictions;
}

// A model may write any bytes. A pipe gets them all.
void print_answer(const std::string& text) {
  isatty(STDOUT_FILENO) != 0 ? print(text) : print_verbatim(text);
}

// JSON must escape only the controls below a space. With the others escaped too, it can go
// anywhere.
std::string with_controls_escaped(std::string json) {
  for (char32_t control = 0x7f; control < 0xa0; ++control) {
    std::string bytes;
    append_utf8(bytes, control);
    json = replaced(json, bytes, fmt::format("\\u{:04x}", uint32_t{control}));
  }
  return json;
}

// Data ranks take a round's prompts in turns, and rank 0 prints the results in order.
void answer_all(Replica& replica, std::span<const Prompt> prompts, std::string Prediction::*form) {
  World& world = replica.world();
  const Mesh& mesh = replica.mesh();
  const size_t ranks = mesh.data;
  // Several batches for each, since a round's last runs are half empty.
  const size_t most = 8 * replica.plan().request.batch_size * ranks;
  for (size_t count = 0; !prompts.empty(); prompts = prompts.subspan(count)) {
    count = std::min(most, prompts.size());
    std::vector<Prompt> own;
    for (size_t i = mesh.data_rank(); i < count; i += ranks) own.push_back(prompts[i]);
    Fields lines;
    std::ranges::transform(answer(replica, own), std::back_inserter(lines), form);
    const std::vector<Fields> all = world.all_gather_fields(mesh.speaks() ? lines : Fields());
    for (size_t i = 0; i < count && world.rank() == 0; ++i) {
      const std::string& line = all[mesh.speaker_of(static_cast<int>(i % ranks))][i / ranks];
      print_answer(form == &Prediction::json ? with_controls_escaped(line) : line);
    }
  }
}

bool read_turn(std::string& line) {
  auto reading = std::async(std::launch::async, [&] {
    if (isatty(STDIN_FILENO) != 0) std::cerr << "> " << std::flush;
    return !std::getline(std::cin, line).fail();
  });
  // A person who thinks is no hang.
  while (reading.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready)
    progress::beat();
  if (!reading.get()) return false;
  if (line.ends_with('\r')) line.pop_back();
  return true;
}

// A turn on each line of standard input. A blank line starts a new conversation.
void converse(const Deck& deck, const Tokenizer& tokenizer, Replica& replica) {
  std::vector<std::string> turns;
  std::string line;
  for (uint64_t number = 1; read_turn(line); ++number) {
    if (line.find_first_not_of(" \t") == std::string::npos) {
      turns.clear();
      continue;
    }
    const std::string where = fmt::format("standard input: line {}", number);
    require_utf8(line, where);
    turns.push_back(line);
    const Prompt prompt =
        prompt_of(deck, replica.task(), Record::of_list(where, "turn", turns), number - 1);
    report_coverage(tokenizer, where);
    turns.push_back(answer(replica, {&prompt, 1}).front().text);
    print_answer(turns.back());
  }
}

}  // namespace

ExitCode predict(World& world, const Deck& given, const std::string& argument,
                 const PredictOptions& options) {
  TrainedModel chosen = TrainedModel::choose(world, given, argument, "predict");
  Deck& deck = chosen.deck;
  world.together([&] { check_deck(deck, DeckUse::predicting); });
  const ModelSource model =
      ModelSource::find(world, deck, ModelParts::weights, ModelSource::Labels::of_model);
  std::vector<Prompt> prompts;
  world.together([&] {
    require_trained_model(deck, model, "predict");
    model.task->decoding_rules();  // its refusals come before the weights are read
    prompts = read_prompts(deck, *model.task, options);
    // This also loads the tokenizer, so that a conversation does not fail after its first turn.
    report_coverage(model.tokenizer(), options.prompt ? "--prompt" : options.input);
    if (prompts.empty() && world.size() > 1) {
      throw InputError("a conversation takes one rank; start it without a launcher");
    }
  });

  chosen.report();
  std::vector<int64_t> lengths;
  std::ranges::transform(prompts, std::back_inserter(lengths),
                         [](const Prompt& prompt) { return std::ssize(prompt.example.tokens); });
  Replica replica(world, deck, model, Mode::generating, lengths);
  const Source weights = initial_weights(replica, model, deck.train.seed);
  replica.allocate();
  load_weights(replica, weights);
  if (prompts.empty()) converse(deck, model.tokenizer(), replica);
  answer_all(replica, prompts, options.prompt ? &Prediction::text : &Prediction::json);
  replica.close();
  return ExitCode::done;
}

}  // namespace lockstep::cli
