// The command line: each command's options, and how it is started.
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <sstream>

#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/manual.h"
#include "cli/trained_model.h"
#include "comm/agreement.h"
#include "comm/launcher.h"
#include "core/log.h"
#include "core/strings.h"
#include "job/job.h"
#include "job/self_launch.h"
#include "job/watchdog/watchdog.h"
#include "kernels/device.h"
#include "tasks/tasks.h"

namespace lockstep::cli {
namespace {

using Action = std::function<int()>;  // gives the exit code

struct DeckArguments {
  std::string file;
  std::vector<std::string> overrides;
  bool takes_run = false;

  Deck load() const {
    return load_deck(takes_run ? deck_file_for(file) : fs::path(file), task_sections(), overrides);
  }
};

// In this process, without MPI.
Action alone(const std::function<void()>& work) {
  return [work] {
    std::signal(SIGXFSZ, SIG_IGN);  // so that a write past a size limit fails with a message
    try {
      work();
      return 0;
    } catch (const std::exception& error) {
      log::always(std::string("error: ") + error.what());
      return static_cast<int>(code_of(error));
    }
  };
}

bool sets_restarts(const Deck& deck) {
  constexpr std::string_view key = "parallel.restarts";
  return deck.parallel.restarts > 0 || deck.is_overridden(key) ||
         (deck.origins.contains(key) && !deck.is_saved);
}

// As a job. `launch` is absent for a command that starts no ranks itself.
int run_deck(char** argv, const char* command, const DeckArguments& arguments,
             std::optional<Launch> launch,
             const std::function<ExitCode(World&, const Deck&)>& body) {
  std::optional<Deck> deck;
  try {
    deck = arguments.load();
  } catch (const InputError&) {
    // The launch depends on the deck. But a bad deck is left for the job, which reports it once.
  }
  if (deck) watchdog::set_timeout(deck->parallel.timeout);
  if (deck) log::set_status_interval(deck->train.log_interval);
  if (deck && launch && command == std::string_view("train")) {
    launch->folder = deck->output;
    launch->deck = arguments.file;
    if (sets_restarts(*deck)) launch->restarts = deck->parallel.restarts;
  }
  if (deck && launch) launch_ranks(argv, *launch, deck->device);
  return run_job(argv, [&](World& world) {
    world.together([&] {
      if (!deck) deck = arguments.load();
    });
    std::vector<Fact> facts{{"the command", command}};
    for (const Setting& setting : settings_of(deck.value())) {
      // Ranks may differ in what they have, as long as they do not differ in what they do.
      if (setting.key == "parallel.threads" || setting.key == "memory.limit") continue;
      facts.push_back({setting.key, setting.value});
    }
    require_agreement(world, facts);
    return body(world, deck.value());
  });
}

// As a job too, so that the mistake is printed once however many ranks were started.
int refuse(char** argv, const std::string& mistake) {
  return run_job(argv, [&](World& world) {
    world.together([&] { throw InputError("command line: {}; see lockstep --help", mistake); });
    return ExitCode::bad_input;
  });
}

CLI::App* with_deck(CLI::App* command, DeckArguments& deck) {
  command->add_option("deck", deck.file, "A YAML file of settings")->required();
  command->add_option("overrides", deck.overrides, "Keys to change, each as a.b=value");
  // PyTorch's launcher adds it. run_job refuses it, and says what to do instead.
  command->add_option("--local_rank,--local-rank")->group("");
  return command;
}

void add_ranks(CLI::App* command, int& ranks, const char* meaning) {
  command->add_option("--ranks", ranks, meaning)->check(CLI::Range(1, 1 << 20));
}

void add_launch(CLI::App* command, Launch& launch) {
  CLI::Option* slurm = command->add_flag("--slurm", launch.on_allocation,
                                         "In a Slurm job, start a rank for each of its tasks");
  command->add_flag("--requeue", launch.requeues, "Requeue that job after a stop on request")
      ->needs(slurm);
}

void add_nodes(CLI::App* plan, PlanOptions& options) {
  plan->add_option("--node-size", options.node_size, "Ranks on each node; by default 8")
      ->check(CLI::Range(1, 1 << 20));
  plan->add_option("--node-bandwidth", options.node_bandwidth,
                   "GB/s that a rank can send within its node")
      ->check(CLI::Range(1e-9, 1e9));
}

void add_estimate(CLI::App* plan, EstimateOptions& options) {
  CLI::Option* estimate = plan->add_flag(
      "--estimate", options.wanted, "Also estimate the run's hours and disk, on 1 to 1,024 ranks");
  const auto add = [&](const char* name, std::optional<double>& value, const char* meaning,
                       double least) {
    plan->add_option(name, value, meaning)->check(CLI::Range(least, 1e9))->needs(estimate);
  };
  add("--tflops", options.tflops, "TFLOP/s that a rank reaches in matrix products", 1e-9);
  add("--memory-bandwidth", options.memory_bandwidth, "GB/s of a rank's memory", 1e-9);
  add("--bandwidth", options.bandwidth, "GB/s that a rank can send to others", 1e-9);
  add("--latency", options.latency, "Microseconds that a message takes", 0);
  plan->add_option("--tokens", options.tokens, "The run's length, in place of train.steps")
      ->check(CLI::Range(1.0, 1e16))
      ->needs(estimate);
}

int run_scale(char** argv, const DeckArguments& deck, const ScaleOptions& options) {
  if (options.is_point) {
    return run_deck(
        argv, "scale", deck, Launch{options.ranks.front()},
        [&](World& world, const Deck& loaded) { return measure_point(world, loaded, options); });
  }
  if (launcher::is_present()) {
    return refuse(argv, "scale starts its own ranks, so run it without mpirun or srun");
  }
  ExitCode code{};
  const int failure = alone([&] { code = sweep(deck.load(), deck.overrides, options); })();
  return failure != 0 ? failure : static_cast<int>(code);
}

void add_scale(CLI::App* scale, ScaleOptions& options) {
  CLI::Option* ranks =
      scale
          ->add_option(
              "--ranks", options.ranks,
              "Rank counts, as in 1,2,4; by default the powers of two that there is room for")
          ->delimiter(',')
          ->allow_extra_args(false)
          ->check(CLI::Range(1, 1 << 20));
  scale->add_option("--only", options.only, "One kind of scaling, in place of both")
      ->check(CLI::IsMember({"weak", "strong"}));
  scale->add_option("--axis", options.axis, "The axis of the mesh that grows; by default data")
      ->check(CLI::IsMember({"data", "tensor", "context", "pipeline"}));
  scale->add_option("--repeats", options.repeats, "Launches of each point")
      ->check(CLI::Range(1, 1000));
  scale->add_option("--steps", options.steps, "Timed steps of a launch; by default 10")
      ->check(CLI::Range(1, 100'000));
  scale->add_option("--launcher", options.launcher,
                    "For several nodes without Slurm: a command that starts {ranks} ranks");
  scale->add_flag("--point", options.is_point)->needs(ranks)->group("");
}

Commands commands_of(CLI::App& app) {
  Commands commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    CommandWords& words = commands[command->get_name()];
    words.summary = command->get_description();
    words.example = command->get_footer();
    words.takes_deck = command->get_option_no_throw("deck") != nullptr;
    std::vector<const CLI::App*> groups = command->get_subcommands({});
    groups.insert(groups.begin(), command);
    for (const CLI::App* group : groups) {
      for (const CLI::Option* option : group->get_options()) {
        if (option->get_group().empty()) continue;  // hidden
        const std::string name = option->get_name();
        if (name.starts_with("--")) words.options.insert(name);
        if (name == "--help") continue;
        const bool takes_value = !option->get_positional() && option->get_items_expected_max() > 0;
        const std::string type = split_at(option->get_type_name() + ":", ":").front();
        words.arguments.emplace_back(takes_value ? fmt::format("{} {}", name, type) : name,
                                     option->get_description());
      }
    }
  }
  return commands;
}

int run(int argc, char** argv) {
  serve_self_checks();
  CLI::App app("Lockstep trains transformers, with the same result on any number of ranks.",
               "lockstep");
  app.set_version_flag("--version", [] { return "lockstep " + build_identity(); });
  app.require_subcommand(0, 1);
  constexpr const char* starts = "Start this many ranks; by default, one for each visible GPU";

  // A command runs only once parsing is over, because run_job must not be inside a try block.
  Action chosen;
  const auto add_command = [&](const char* name, const char* summary, const std::string& example,
                               const Action& action) {
    return app.add_subcommand(name, summary)
        ->footer("Example:\n  " + example)
        ->callback([&chosen, action] { chosen = action; });
  };
  DeckArguments deck;
  Launch launch;
  std::string from;
  std::string to;

  const std::vector<std::string_view> tasks = task_names();
  CLI::App* init = add_command("init", "Write a commented deck for a task",
                               fmt::format("lockstep init {} book.yaml", tasks.front()),
                               alone([&] { cli::init(from, to); }));
  init->add_option(
          "task", from,
          fmt::format("{} or {}", fmt::join(tasks.begin(), tasks.end() - 1, ", "), tasks.back()))
      ->required();
  init->add_option("file", to, "A new file, by default TASK.yaml; - for standard output");

  CLI::App* train =
      add_command("train", "Train, or go on from the run folder's last checkpoint",
                  "mpirun -n 2 lockstep train inputs/gpt2-finetune.yaml data.train=book.txt",
                  [&] { return run_deck(argv, "train", deck, launch, cli::train); });
  add_ranks(with_deck(train, deck), launch.ranks, starts);
  add_launch(train, launch);
  train->add_option("--restarts", launch.restarts, "Where the deck does not set parallel.restarts")
      ->check(CLI::NonNegativeNumber)
      ->needs("--slurm");
  train->add_option("--spares", launch.spares, "Nodes of that job that wait for others to fail")
      ->check(CLI::Range(0, 1 << 20))
      ->needs("--slurm");

  CLI::App* preparer =
      add_command("prepare", "Turn raw files into HDF5 shards, and describe them",
                  "lockstep prepare inputs/gpt2-finetune.yaml data.train=book.txt", [&] {
                    const auto wanted = launch.on_allocation ? std::optional(launch) : std::nullopt;
                    return run_deck(argv, "prepare", deck, wanted, prepare);
                  });
  add_launch(with_deck(preparer, deck), launch);

  const auto with_deck_or_run = [&](CLI::App* command) {
    with_deck(command, deck)
        ->get_option("deck")
        ->description(
            "A YAML file of settings, or a run folder for its deck and its trained model");
    return command->preparse_callback([&](size_t) { deck.takes_run = true; });
  };
  CLI::App* eval = add_command("eval", "Score a run's model, or a deck's model.from, on data.valid",
                               "lockstep eval runs/gpt2-finetune data.valid=test.txt", [&] {
                                 return run_deck(argv, "eval", deck, launch,
                                                 [&](World& world, const Deck& loaded) {
                                                   return cli::eval(world, loaded, deck.file);
                                                 });
                               });
  add_ranks(with_deck_or_run(eval), launch.ranks, starts);
  add_launch(eval, launch);

  PredictOptions prompts;
  CLI::App* predict = add_command(
      "predict", "Continue, reply, fill masks, summarise or answer",
      "lockstep predict runs/gpt2-finetune --prompt 'Once upon a time'", [&] {
        return run_deck(argv, "predict", deck, {}, [&](World& world, const Deck& loaded) {
          return cli::predict(world, loaded, deck.file, prompts);
        });
      });
  CLI::App* source = with_deck_or_run(predict)->add_option_group("Source")->require_option(0, 1);
  source->add_option(
      "--prompt", prompts.prompt,
      "One prompt; without a source, a task that converses reads turns from standard input");
  source->add_option("--input", prompts.input, "A prompt on each line; gives JSON lines");

  PlanOptions planning;
  CLI::App* plan = add_command("plan", "Say what memory a run needs, without running it",
                               "lockstep plan inputs/gpt2-finetune.yaml device=cuda "
                               "memory.limit=11GiB --ranks 2",
                               alone([&] { cli::plan(deck.load(), planning); }));
  add_ranks(with_deck(plan, deck), planning.ranks, "Plan for this many ranks");
  plan->add_option("--gpu", planning.gpu, "Plan for this card, such as h100 or a100-40gb");
  CLI::Option* json = plan->add_flag("--json", planning.json, "Print one JSON object");
  plan->add_flag("--steps", planning.steps, "Print the step list too")->excludes(json);
  add_nodes(plan, planning);
  add_estimate(plan, planning.estimate);

  ScaleOptions scaling;
  CLI::App* scale =
      add_command("scale", "Measure weak and strong scaling, and write tables and plots",
                  "lockstep scale inputs/scaling.yaml --ranks 1,2,4",
                  [&] { return run_scale(argv, deck, scaling); });
  add_scale(with_deck(scale, deck), scaling);

  CLI::App* exporter = add_command("export", "Write a checkpoint as a Hugging Face folder",
                                   "lockstep export runs/gpt2/checkpoints/step-00000500 my-model",
                                   alone([&] { export_checkpoint(from, to, deck.overrides); }));
  exporter->add_option("checkpoint", from, "A checkpoint, or a run folder for its newest")
      ->required();
  exporter->add_option("out", to, "A new folder")->required();
  exporter->add_option("overrides", deck.overrides,
                       "Keys of the section export, each as a.b=value");

  std::vector<std::string> runs;
  add_command("report", "Plot runs on one page, report.html in the first one's folder",
              "lockstep report runs/first runs/second", alone([&] { write_report(runs); }))
      ->add_option("runs", runs, "Run folders, whether finished, running or crashed")
      ->required();

  InspectOptions view;
  CLI::App* inspect =
      add_command("inspect", "Describe shards, a checkpoint or a model folder",
                  "lockstep inspect runs/gpt2-finetune/shards", alone([&] { cli::inspect(view); }));
  inspect->add_option("path", view.path, "A run folder stands for its newest checkpoint")
      ->required();
  inspect->add_option("--examples", view.examples, "How many of the shards' to show")
      ->check(CLI::Range(0, 10'000));
  inspect->add_option("--tokenizer", view.tokenizer,
                      "For shards that `prepare` did not make: a folder, a hub name or `bytes`");

  add_command("tokenize", "Print the ids of each line of standard input",
              "echo 'Hello, world' | lockstep tokenize openai-community/gpt2",
              alone([&] { tokenize(from); }))
      ->add_option("model", from, "A folder, a hub name or `bytes`")
      ->required();

  DoctorOptions checks;
  CLI::App* doctor =
      add_command("doctor", "Check a launch, its devices and their connections",
                  "mpirun -n 4 --bind-to none lockstep doctor --folder runs", [&] {
                    watchdog::set_timeout(checks.timeout);
                    launch_ranks(argv, launch, checks.device);
                    return run_job(argv, [&](World& world) { return cli::doctor(world, checks); });
                  });
  add_ranks(doctor, launch.ranks, starts);
  add_launch(doctor, launch);
  doctor->add_option("--device", checks.device, "What to check")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  doctor->add_option("--threads", checks.threads, "CPU threads of a rank")
      ->check(CLI::Range(1, 4096));
  doctor->add_option("--folder", checks.folder, "An output folder to check");
  doctor->add_option("--timeout", checks.timeout, "Seconds allowed without progress")
      ->check(CLI::PositiveNumber);

  // For the shell's completion, which passes the line up to the cursor.
  if (argc == 3 && argv[1] == std::string_view("--complete")) {
    for (const std::string& word : completions(commands_of(app), argv[2])) print(word);
    return 0;
  }
  // For `cmake --install`.
  if (argc == 2 && argv[1] == std::string_view("--man")) {
    return alone([&] { print(man_page(app.get_description(), commands_of(app))); })();
  }
  try {
    app.parse(argc, argv);
    if (!chosen) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    chosen = alone([help = text.str()] { print(help.substr(0, help.size() - 1)); });
  } catch (const CLI::ParseError& error) {
    chosen = [argv, mistake = std::string(error.what())] { return refuse(argv, mistake); };
  }
  return chosen();
}

}  // namespace
}  // namespace lockstep::cli

// NOLINTNEXTLINE(bugprone-exception-escape): run_job reports what is thrown, before any unwinding.
int main(int argc, char** argv) { return lockstep::cli::run(argc, argv); }
