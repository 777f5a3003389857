#include "data/records/format.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "core/error.h"
#include "data/records/discards.h"
#include "data/records/recognition.h"

namespace lockstep {
namespace {

// Recognition reads a file's start several times, so what comes through a pipe is kept in memory.
class Rereadable {
 public:
  explicit Rereadable(const std::string& file) : path_(file) {
    if (is_file(file) || is_folder(file)) return;
    std::ifstream pipe(file, std::ios::binary);
    if (pipe) copy_ = memfd_create("input", MFD_CLOEXEC);
    if (copy_ < 0) throw InputError("{}: cannot read: {}", file, std::strerror(errno));
    path_ = fmt::format("/proc/self/fd/{}", copy_);
    std::ofstream(path_, std::ios::binary) << pipe.rdbuf();
  }
  Rereadable(const Rereadable&) = delete;
  Rereadable& operator=(const Rereadable&) = delete;
  ~Rereadable() {
    if (copy_ >= 0) close(copy_);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  int copy_ = -1;
};

}  // namespace

void for_each_record(const std::string& file, const Formats& formats,
                     const std::function<void(const Format&, const Record&)>& visit) {
  const Rereadable input(file);
  const TextFile text{input.path(), file, formats.skip_bad};
  Reading reading = recognise(text, formats);
  if (reading.splitting == Splitting::text) reading.splitting = Splitting::lines;

  RecordReader reader(text, reading.splitting);
  Discards discards;
  for (RawRecord raw; reader.next(raw);) {
    if (!reading.is_record(raw)) continue;
    try {
      visit(formats.offered[reading.format], reading.parse(raw, file));
    } catch (const InputError& error) {
      if (!formats.skip_bad) throw;
      discards.skipped.add(1, error.what());
    }
  }
  discards.report(file);
}

}  // namespace lockstep
