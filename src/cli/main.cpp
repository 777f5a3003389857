#include <csignal>
#include <map>

#include "cli/arguments.h"
#include "comm/agreement.h"
#include "core/log.h"
#include "job/job.h"
#include "job/self_launch.h"
#include "job/watchdog/watchdog.h"
#include "kernels/device.h"
#include "tasks/tasks.h"

namespace lockstep::cli {
namespace {

int run_alone(const std::function<void()>& work) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past a size limit fails with a message
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    log::always(std::string("error: ") + error.what());
    const auto* ours = dynamic_cast<const Error*>(&error);
    return static_cast<int>(ours != nullptr ? ours->code() : ExitCode::failure);
  }
}

Deck read_deck(const Arguments& arguments) {
  if (!arguments.mistake.empty()) {
    throw InputError("command line: {}; see lockstep --help", arguments.mistake);
  }
  return load_deck(arguments.deck, task_sections(), arguments.overrides);
}

// The launch depends on the deck. But a bad deck is left for the job, which reports it once.
void prepare_launch(char** argv, const Arguments& arguments, std::optional<Deck>& deck) {
  try {
    deck = read_deck(arguments);
  } catch (const InputError&) {
    return;
  }
  watchdog::set_timeout(deck->parallel.timeout);
  if (arguments.command == "train" || arguments.command == "eval") {
    launch_ranks(argv, arguments.ranks, deck->device);
  }
}

ExitCode run_rank(World& world, const Arguments& arguments, const Deck& deck) {
  std::vector<Fact> facts{{"the command", arguments.command}};
  for (const Setting& setting : settings_of(deck)) {
    // Ranks may differ in what they have, as long as they do not differ in what they do.
    if (setting.key == "parallel.threads" || setting.key == "memory.limit") continue;
    facts.push_back({setting.key, setting.value});
  }
  require_agreement(world, facts);

  if (arguments.command == "train") return train(world, deck);
  if (arguments.command == "prepare") return prepare(world, deck);
  if (arguments.command == "eval") return eval(world, deck);
  return predict(world, deck, arguments.predict);
}

int run(int argc, char** argv) {
  serve_self_checks();
  const Arguments arguments = parse_arguments(argc, argv);
  const std::string& command = arguments.command;
  if (command.empty() && arguments.mistake.empty()) return 0;
  const std::map<std::string, std::function<void()>> without_mpi{
      {"export", [&] { export_checkpoint(arguments.from, arguments.to); }},
      {"init", [&] { init(arguments.from, arguments.to); }},
      {"inspect", [&] { inspect(arguments.inspect); }},
      {"plan", [&] { plan(read_deck(arguments), arguments.plan); }},
      {"report", [&] { write_report(arguments.runs); }},
      {"tokenize", [&] { tokenize(arguments.from); }}};
  if (without_mpi.contains(command)) return run_alone(without_mpi.at(command));
  if (command == "doctor") {
    watchdog::set_timeout(arguments.doctor.timeout);
    launch_ranks(argv, arguments.ranks, arguments.doctor.device);
    return run_job(argv, [&](World& world) { return doctor(world, arguments.doctor); });
  }

  std::optional<Deck> deck;
  prepare_launch(argv, arguments, deck);
  return run_job(argv, [&](World& world) {
    world.together([&] {
      if (!deck) deck = read_deck(arguments);
    });
    return run_rank(world, arguments, deck.value());
  });
}

}  // namespace
}  // namespace lockstep::cli

// NOLINTNEXTLINE(bugprone-exception-escape): run_job reports what is thrown, before any unwinding.
int main(int argc, char** argv) { return lockstep::cli::run(argc, argv); }
