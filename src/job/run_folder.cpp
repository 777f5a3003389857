#include "job/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

#include "comm/naming.h"
#include "core/log.h"
#include "core/progress.h"
#include "core/stopwatch.h"
#include "job/ending.h"

namespace lockstep {
namespace {

constexpr const char* lock_name = "/.lock";
// A job that was killed a moment ago may still be going down.
constexpr double seconds_to_wait_for_lock = 2;
constexpr double seconds_to_watch_lease = 4;
constexpr useconds_t retry_microseconds = 100'000;

InputError file_error(const std::string& path, std::string_view action) {
  return InputError("{}: cannot {}: {}", path, action, std::strerror(errno));
}

// Opened afresh, which makes a network file system look again.
std::string first_bytes(const std::string& path) {
  std::string bytes(64, '\0');
  std::ifstream file(path);
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

class Probe {
 public:
  Probe(const std::string& folder, const std::string& name) : path_(folder + "/" + name) {
    const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    const bool written = file >= 0 && write(file, name.data(), name.size()) == std::ssize(name);
    if ((file >= 0 && close(file) != 0) || !written) {
      const int cause = errno;
      unlink(path_.c_str());
      throw InputError("{}: cannot write in the output folder: {}", folder, std::strerror(cause));
    }
  }
  ~Probe() { unlink(path_.c_str()); }

 private:
  std::string path_;
};

}  // namespace

// A lock on a file in the folder: NFS keeps a lock on the folder itself to one machine.
class FolderLock::Claim {
 public:
  explicit Claim(const std::string& folder) : folder_(folder), path_(folder + lock_name) {}

  ~Claim() {
    released_ = true;
    if (renewer_.joinable()) renewer_.join();
    if (held_ && made_file_) unlink(path_.c_str());
    if (file_ >= 0) close(file_);
    if (made_folder_) rmdir(folder_.c_str());  // succeeds only if the job wrote nothing
  }

  void take() {
    std::error_code error;
    made_folder_ = std::filesystem::create_directories(folder_, error);
    if (error) throw InputError("{}: cannot make the output folder: {}", folder_, error.message());
    for (const Stopwatch clock; clock.seconds() < seconds_to_wait_for_lock; progress::beat()) {
      open_file();
      if (flock(file_, LOCK_EX | LOCK_NB) == 0) {
        held_ = still_in_folder();
      } else if (errno != EWOULDBLOCK && errno != EINTR) {
        held_ = take_lease();
      }
      if (held_) return;
      usleep(retry_microseconds);
    }
    throw InputError("{}: another job is running in this folder. Stop it, or choose another output",
                     folder_);
  }

 private:
  void open_file() {
    if (file_ >= 0) close(file_);
    file_ = open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    made_file_ = file_ >= 0;
    if (!made_file_) file_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file_ < 0) throw file_error(folder_, "write in the output folder");
  }

  // The job before may have removed the file between this one's open and its lock.
  bool still_in_folder() const {
    struct stat opened {};
    struct stat named {};
    return fstat(file_, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  // Where there are no locks, the holder keeps rewriting the file, and a newcomer watches it.
  bool take_lease() {
    log::warn_once(fmt::format("{}: this file system has no locks ({}), so a lease stands in",
                               folder_, std::strerror(errno)));
    const std::string before = first_bytes(path_);
    for (const Stopwatch clock; !made_file_ && clock.seconds() < seconds_to_watch_lease;) {
      usleep(retry_microseconds);
      progress::beat();
      if (first_bytes(path_) != before) return false;
    }
    renewer_ = quiet_thread([this] {
      for (uint64_t tick = 0, mark = std::random_device()(); !released_; ++tick, ++mark) {
        if (tick % 5 == 0 && pwrite(file_, &mark, sizeof mark, 0) > 0) fdatasync(file_);
        usleep(retry_microseconds);
      }
    });
    return true;
  }

  std::string folder_;
  std::string path_;
  int file_ = -1;
  bool made_folder_ = false;
  bool made_file_ = false;
  bool held_ = false;
  std::atomic<bool> released_ = false;
  std::thread renewer_;
};

FolderLock::FolderLock(World& world, const std::string& folder) {
  world.on_first_rank([&] {
    claim_ = std::make_unique<Claim>(folder);
    claim_->take();
  });
}

FolderLock::~FolderLock() = default;

bool is_locked(const std::string& folder) {
  const int file = open((folder + lock_name).c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool held = flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  return held;
}

void check_run_folder(World& world, const std::string& folder, int64_t bytes) {
  const std::string name = world.broadcast(fmt::format(".probe-{:x}", std::random_device()()));
  std::unique_ptr<Probe> first;
  world.on_first_rank([&] {
    first = std::make_unique<Probe>(folder, name);
    struct statvfs disk {};
    if (statvfs(folder.c_str(), &disk) != 0) throw file_error(folder, "measure the free space");
    const auto free = static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
    // Some network file systems report no size at all.
    if (disk.f_blocks > 0 && free < bytes) {
      throw InputError("{}: the run needs {} of disk space, but {} is free", folder,
                       log::human_bytes(bytes), log::human_bytes(free));
    }
  });

  const bool sees = first_bytes(folder + "/" + name) == name;
  const Fields hosts = world.all_gather(sees ? "" : world.host());
  std::vector<int> blind;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (!hosts[rank].empty()) blind.push_back(rank);
  }
  if (!blind.empty()) {
    throw SharedError(ExitCode::bad_input,
                      fmt::format("{}: the output folder is not shared: {} ({}) cannot see what "
                                  "rank 0 writes there. Choose one that every node mounts",
                                  folder, name_ranks(blind), hosts[blind.front()]));
  }
  world.together([&] { const Probe own(folder, fmt::format("{}-{}", name, world.rank())); });
}

}  // namespace lockstep
