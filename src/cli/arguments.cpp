#include "cli/arguments.h"

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "cli/completion.h"
#include "comm/agreement.h"
#include "tasks/tasks.h"

namespace lockstep::cli {
namespace {

CLI::App* add_command(CLI::App& app, const char* name, const char* summary,
                      const std::string& example) {
  return app.add_subcommand(name, summary)->footer("Example:\n  " + example);
}

CLI::App* with_deck(CLI::App* command, Arguments& arguments) {
  command->add_option("deck", arguments.deck, "A YAML file of settings")->required();
  command->add_option("overrides", arguments.overrides, "Keys to change, each as a.b=value");
  // PyTorch's launcher adds it. run_job refuses it, and says what to do instead.
  command->add_option("--local_rank,--local-rank")->group("");
  return command;
}

void add_ranks(CLI::App* command, int& ranks, const char* meaning) {
  command->add_option("--ranks", ranks, meaning)->check(CLI::Range(1, 1 << 20));
}

void add_estimate(CLI::App* plan, EstimateOptions& options) {
  CLI::Option* estimate = plan->add_flag("--estimate", options.wanted,
                                         "Also estimate a step's time on 1 to 1,024 ranks");
  const auto add = [&](const char* name, std::optional<double>& value, const char* meaning,
                       double least) {
    plan->add_option(name, value, meaning)->check(CLI::Range(least, 1e9))->needs(estimate);
  };
  add("--tflops", options.tflops, "TFLOP/s that a rank reaches in matrix products", 1e-9);
  add("--memory-bandwidth", options.memory_bandwidth, "GB/s of a rank's memory", 1e-9);
  add("--bandwidth", options.bandwidth, "GB/s that a rank can send to others", 1e-9);
  add("--latency", options.latency, "Microseconds that a message takes", 0);
}

Commands commands_of(CLI::App& app) {
  Commands commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    CommandWords& words = commands[command->get_name()];
    words.takes_deck = command->get_option_no_throw("deck") != nullptr;
    std::vector<const CLI::App*> groups = command->get_subcommands({});
    groups.push_back(command);
    for (const CLI::App* group : groups) {
      for (const CLI::Option* option : group->get_options()) {
        const bool is_shown = !option->get_group().empty() && !option->get_lnames().empty();
        if (is_shown) words.options.insert("--" + option->get_lnames().front());
      }
    }
  }
  return commands;
}

}  // namespace

Arguments parse_arguments(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Lockstep trains transformers, with the same result on any number of ranks.",
               "lockstep");
  app.set_version_flag("--version", [] { return "lockstep " + build_identity(); });
  app.require_subcommand(0, 1);
  constexpr const char* starts = "Start this many ranks; by default, one for each visible GPU";

  const std::vector<std::string_view> tasks = task_names();
  CLI::App* init = add_command(app, "init", "Write a commented deck for a task",
                               fmt::format("lockstep init {} book.yaml", tasks.front()));
  init->add_option(
          "task", arguments.from,
          fmt::format("{} or {}", fmt::join(tasks.begin(), tasks.end() - 1, ", "), tasks.back()))
      ->required();
  init->add_option("file", arguments.to, "A new file, by default TASK.yaml; - for standard output");

  CLI::App* train =
      add_command(app, "train", "Train, or go on from the run folder's last checkpoint",
                  "mpirun -n 2 lockstep train inputs/gpt2-finetune.yaml data.train=book.txt");
  add_ranks(with_deck(train, arguments), arguments.ranks, starts);

  with_deck(add_command(app, "prepare", "Turn raw files into HDF5 shards, and describe them",
                        "lockstep prepare inputs/gpt2-finetune.yaml data.train=book.txt"),
            arguments);

  CLI::App* eval = add_command(app, "eval", "Score model.from on data.valid",
                               "lockstep eval inputs/gpt2-finetune.yaml data.valid=test.txt");
  add_ranks(with_deck(eval, arguments), arguments.ranks, starts);

  CLI::App* predict = add_command(
      app, "predict", "Continue, reply, fill masks, summarise or answer with model.from",
      "lockstep predict inputs/gpt2-finetune.yaml --prompt 'Once upon a time'");
  CLI::App* source =
      with_deck(predict, arguments)->add_option_group("Source")->require_option(0, 1);
  source->add_option(
      "--prompt", arguments.predict.prompt,
      "One prompt; without a source, a task that converses reads turns from standard input");
  source->add_option("--input", arguments.predict.input, "A prompt on each line; gives JSON lines");

  CLI::App* plan = add_command(app, "plan", "Say what memory a run needs, without running it",
                               "lockstep plan inputs/gpt2-finetune.yaml device=cuda "
                               "memory.limit=11GiB --ranks 2");
  add_ranks(with_deck(plan, arguments), arguments.plan.ranks, "Plan for this many ranks");
  CLI::Option* json = plan->add_flag("--json", arguments.plan.json, "Print one JSON object");
  plan->add_flag("--steps", arguments.plan.steps, "Print the step list too")->excludes(json);
  add_estimate(plan, arguments.plan.estimate);

  CLI::App* exporter = add_command(app, "export", "Write a checkpoint as a Hugging Face folder",
                                   "lockstep export runs/gpt2/checkpoints/step-00000500 my-model");
  exporter->add_option("checkpoint", arguments.from, "A checkpoint, or a run folder for its newest")
      ->required();
  exporter->add_option("out", arguments.to, "A new folder")->required();

  add_command(app, "report", "Plot runs on one page, report.html in the first one's folder",
              "lockstep report runs/first runs/second")
      ->add_option("runs", arguments.runs, "Run folders, whether finished, running or crashed")
      ->required();

  CLI::App* inspect = add_command(app, "inspect", "Describe shards, a checkpoint or a model folder",
                                  "lockstep inspect runs/gpt2-finetune/shards");
  inspect
      ->add_option("path", arguments.inspect.path, "A run folder stands for its newest checkpoint")
      ->required();
  inspect->add_option("--examples", arguments.inspect.examples, "How many of the shards' to show")
      ->check(CLI::Range(0, 10'000));
  inspect->add_option("--tokenizer", arguments.inspect.tokenizer,
                      "For shards that `prepare` did not make: a folder, a hub name or `bytes`");

  add_command(app, "tokenize", "Print the ids of each line of standard input",
              "echo 'Hello, world' | lockstep tokenize openai-community/gpt2")
      ->add_option("model", arguments.from, "A folder, a hub name or `bytes`")
      ->required();

  CLI::App* doctor = add_command(app, "doctor", "Check a launch, its devices and their connections",
                                 "mpirun -n 4 --bind-to none lockstep doctor --folder runs");
  add_ranks(doctor, arguments.ranks, starts);
  doctor->add_option("--device", arguments.doctor.device, "What to check")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  doctor->add_option("--threads", arguments.doctor.threads, "CPU threads of a rank")
      ->check(CLI::Range(1, 4096));
  doctor->add_option("--folder", arguments.doctor.folder, "An output folder to check");
  doctor->add_option("--timeout", arguments.doctor.timeout, "Seconds allowed without progress")
      ->check(CLI::PositiveNumber);

  // For the shell's completion, which passes the line up to the cursor.
  if (argc == 3 && argv[1] == std::string_view("--complete")) {
    for (const std::string& word : completions(commands_of(app), argv[2])) print(word);
    return arguments;
  }
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
    arguments.command = app.get_subcommands().front()->get_name();
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    arguments.mistake = error.what();
  }
  return arguments;
}

}  // namespace lockstep::cli
