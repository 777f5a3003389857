#include "comm/launcher.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string_view>

#include "core/error.h"
#include "core/strings.h"

namespace lockstep::launcher {
namespace {

int requested_ranks = 0;
int available_ranks = 0;  // 0 for a command that starts no ranks

int number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::atoi(value) : 0;
}

bool is_option(std::string_view word, std::string_view name) {
  return word.substr(0, word.find('=')) == name;
}

bool is_local_rank(std::string_view word) {
  return is_option(word, "--local_rank") || is_option(word, "--local-rank");
}

// The user's command without the options that choose ranks.
std::string plain_command(char** argv) {
  std::vector<std::string> words;
  for (; *argv != nullptr; ++argv) {
    const std::string_view word = *argv;
    if (!is_local_rank(word) && !is_option(word, "--ranks")) {
      words.emplace_back(word);
    } else if (word.find('=') == word.npos && argv[1] != nullptr) {
      ++argv;
    }
  }
  return quoted_command(std::move(words));
}

std::string mpirun_command(int ranks, char** argv) {
  return fmt::format("mpirun -n {} --bind-to none {}", ranks, plain_command(argv));
}

// Empty unless srun or WORLD_SIZE promised another number of ranks.
std::string size_refusal(char** argv, int size) {
  // mpirun starts its daemons with srun, and that step's count is not the ranks'.
  const int tasks = under_mpirun() ? 0 : number_in("SLURM_STEP_NUM_TASKS");
  if (tasks > 0 && tasks != size) {
    return fmt::format(
        "srun started {} tasks, but MPI sees {} rank{}: the tasks need PMIx to find each other. "
        "Run: srun --mpi=pmix {} (or, where Slurm has no PMIx: {})",
        tasks, size, size == 1 ? "" : "s", plain_command(argv), mpirun_command(tasks, argv));
  }
  const int promised = number_in("WORLD_SIZE");
  if (promised <= 0 || promised == size) return "";
  return fmt::format(
      "WORLD_SIZE is {}, but MPI sees {} rank{}: neither that variable nor torchrun starts "
      "Lockstep's ranks. Unset it and run: {}",
      promised, size, size == 1 ? "" : "s", mpirun_command(promised, argv));
}

}  // namespace

bool under_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

bool is_present() { return under_mpirun() || std::getenv("PMIX_RANK") != nullptr; }

int presumed_rank() { return number_in(is_present() ? "PMIX_RANK" : "SLURM_PROCID"); }

void expect_ranks(int requested, int available) {
  requested_ranks = requested;
  available_ranks = available;
}

std::string refusal_before_start(char** argv) {
  for (char** word = argv; *word != nullptr; ++word) {
    if (!is_local_rank(*word)) continue;
    const int ranks = std::max({number_in("WORLD_SIZE"), number_in("OMPI_COMM_WORLD_SIZE"), 2});
    return fmt::format(
        "--local_rank starts no ranks, and each rank gets its device from the launcher. Run: {}",
        mpirun_command(ranks, argv));
  }
  if (is_present()) return "";
  if (std::string refusal = size_refusal(argv, 1); !refusal.empty()) return refusal;
  if (const int processes = number_in("PMI_SIZE"); processes > 1) {
    return fmt::format(
        "another MPI's launcher started {} processes (PMI_SIZE), which would each run alone. "
        "Use Open MPI's: {}",
        processes, mpirun_command(processes, argv));
  }
  const int tasks = number_in("SLURM_NTASKS");
  if (requested_ranks > 0 || available_ranks == 0 || tasks <= available_ranks) return "";
  return fmt::format(
      "Slurm allocated {0} tasks, but only {1} would run. Run: srun --mpi=pmix {2} (or add "
      "--ranks {1} to leave the rest idle)",
      tasks, available_ranks, plain_command(argv));
}

void check_size(char** argv, int size) {
  const std::string refusal = size_refusal(argv, size);
  if (!refusal.empty()) throw InputError("{}", refusal);
  if (const int started = number_in("OMPI_COMM_WORLD_SIZE"); started > size) {
    throw InputError(
        "mpirun started {} ranks, but MPI sees {}. Use the mpirun of the Open MPI that Lockstep "
        "was built with",
        started, size);
  }
  if (requested_ranks > 0 && requested_ranks != size) {
    throw InputError("--ranks is {}, but the launcher started {}. Run: {}", requested_ranks, size,
                     mpirun_command(requested_ranks, argv));
  }
}

void forget_slurm() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name.starts_with("SLURM_") && name.find("_GPUS") == name.npos) names.emplace_back(name);
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

void end_if_it_lingers() {
  std::string parent;
  std::ifstream(fmt::format("/proc/{}/comm", getppid())) >> parent;
  constexpr std::array launchers = {"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted"};
  const auto is_parent = [&](const char* name) { return parent.starts_with(name); };
  if (std::ranges::none_of(launchers, is_parent)) return;

  // In a session of its own, and without this rank's pipes, the shell is nothing to mpirun.
  std::string script = fmt::format(
      "exec </dev/null >/dev/null 2>&1; for n in 1 2 3 4 5 6 7 8 9 10; do sleep 0.25; "
      "kill -0 {0} || exit; done; kill -KILL {0}",
      getppid());
  std::string shell = "sh";
  std::string option = "-c";
  const std::array<char*, 4> words = {shell.data(), option.data(), script.data(), nullptr};
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  posix_spawn(nullptr, "/bin/sh", nullptr, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
}

void inherit_terminal() {
  if (!under_mpirun()) return;
  const std::string stream = fmt::format("/proc/{}/fd/2", getppid());
  std::error_code unreadable;
  const std::string name = std::filesystem::read_symlink(stream, unreadable);
  if (!name.starts_with("/dev/pts/") && !name.starts_with("/dev/tty")) return;
  const int terminal = open(stream.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (terminal < 0) return;
  if (winsize size{}; ioctl(terminal, TIOCGWINSZ, &size) == 0) {
    const int columns = size.ws_col > 0 ? size.ws_col : 80;
    setenv("LOCKSTEP_TERMINAL_COLUMNS", std::to_string(columns).c_str(), 0);
  }
  close(terminal);
}

std::string quoted_command(std::vector<std::string> words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=.,:/@%").find(c) != std::string_view::npos;
  };
  for (std::string& word : words) {
    if (!word.empty() && std::ranges::all_of(word, is_plain)) continue;
    word = fmt::format("'{}'", replaced(word, "'", R"('\'')"));
  }
  return fmt::to_string(fmt::join(words, " "));
}

}  // namespace lockstep::launcher
