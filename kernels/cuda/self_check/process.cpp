// The child reads the candidates' bytes from its standard input. It writes an empty line when it is
// ready, and then a line for each verdict.
#include "kernels/cuda/self_check/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/error.h"
#include "core/progress.h"

namespace lockstep::cuda {
namespace {

static_assert(std::is_trivially_copyable_v<Candidate>);

constexpr const char* gpu_variable = "LOCKSTEP_SELF_CHECK_GPU";
constexpr int answer_descriptor = 3;  // not standard output, where libraries may log
// The child notices a hung kernel much sooner. This is for one that is stuck inside the driver,
// and leaves time for loading libraries and compiling PTX.
constexpr int most_silent_seconds = 120;

struct Descriptor {
  int number = -1;
  ~Descriptor() { close(number); }
};

// Returns 0 if it could not be started.
pid_t spawn(std::string program, int gpu, int input, int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, output, answer_descriptor);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, stream, "/dev/null", O_WRONLY, 0);
  }
  // Launchers send a request to stop to all of a rank's processes, and a death would be a verdict.
  sigset_t requests;
  sigemptyset(&requests);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&requests, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &requests);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::string setting = fmt::format("{}={}", gpu_variable, gpu);
  std::vector<char*> environment{setting.data()};
  for (char** variable = environ; *variable != nullptr; ++variable)
    environment.push_back(*variable);
  environment.push_back(nullptr);
  const std::array<char*, 2> arguments{program.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &files, &attributes, arguments.data(),
                                 environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error == 0 ? child : 0;
}

// Until the child ends, or has been silent for too long. Counting polls passes over any time for
// which the job was suspended.
std::string listen_to(int pipe, bool& fell_silent) {
  std::string text;
  for (int silent = 0; silent < 10 * most_silent_seconds; progress::beat()) {
    pollfd request{.fd = pipe, .events = POLLIN};
    if (poll(&request, 1, 100) <= 0) {
      ++silent;
      continue;
    }
    std::array<char, 4096> bytes{};
    const ssize_t count = read(pipe, bytes.data(), bytes.size());
    if (count == 0) return text;
    text.append(bytes.data(), std::max<ssize_t>(count, 0));
    silent = 0;
  }
  fell_silent = true;
  return text;
}

}  // namespace

std::vector<Verdict> check_in_child(const std::string& program, int gpu,
                                    std::span<const Candidate> candidates) {
  const Descriptor input{memfd_create("self-checks", MFD_CLOEXEC)};
  const auto bytes = static_cast<ssize_t>(candidates.size_bytes());
  std::array<int, 2> ends{};
  if (pwrite(input.number, candidates.data(), bytes, 0) != bytes) return {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const Descriptor output{ends[0]};
  const pid_t child = spawn(program, gpu, input.number, Descriptor{ends[1]}.number);
  if (child == 0) return {};

  bool fell_silent = false;
  const std::string text = listen_to(output.number, fell_silent);
  if (fell_silent) kill(child, SIGKILL);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (!text.starts_with('\n')) return {};

  std::vector<Verdict> verdicts;
  for (size_t start = 1, end = 0; (end = text.find('\n', start)) != text.npos; start = end + 1) {
    verdicts.push_back({Verdict::Kind{text[start]}, text.substr(start + 1, end - start - 1)});
    if (verdicts.back().kind == Verdict::Kind::fatal) return verdicts;
  }
  if (WIFSIGNALED(status) && verdicts.size() < candidates.size()) {
    verdicts.push_back({Verdict::Kind::fatal,
                        fell_silent
                            ? fmt::format("it did not end in {} s", most_silent_seconds)
                            : fmt::format("its process died: {}", strsignal(WTERMSIG(status)))});
  }
  return verdicts;
}

std::optional<int> gpu_to_check() {
  const char* gpu = std::getenv(gpu_variable);
  if (gpu == nullptr) return std::nullopt;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  return std::atoi(gpu);
}

void answer_parent(const std::function<Verdict(const Candidate&)>& check) {
  std::FILE* answers = fdopen(answer_descriptor, "w");
  const auto say = [&](const std::string& line) {
    fmt::print(answers, "{}\n", line);
    std::fflush(answers);
  };
  say("");
  for (Candidate candidate; std::fread(&candidate, sizeof candidate, 1, stdin) == 1;) {
    const Verdict verdict = check(candidate);
    say(static_cast<char>(verdict.kind) + verdict.detail);
    if (verdict.kind == Verdict::Kind::fatal) return;
  }
}

}  // namespace lockstep::cuda
