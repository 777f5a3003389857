#pragma once

#include <optional>
#include <string>

#include "files/files.h"
#include "hub/download.h"

namespace lockstep {

// One model in the Hugging Face cache, in the layout that transformers shares:
//
//   models--OWNER--NAME/refs/main               the commit
//                       blobs/ETAG              a file's content
//                       snapshots/COMMIT/FILE   a link to its blob
//                       .no_exist/COMMIT/FILE   the hub has no such file
//
// Once a commit is in the cache, further files come from that commit.
class HubModel {
 public:
  static bool is_name(const std::string& name);
  HubModel(std::string name, std::string where);

  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }
  bool is_cached(const std::string& file) const;
  // False if the model has no such file, or if it is not cached and HF_HUB_OFFLINE is set.
  bool fetch(const std::string& file);
  // For a file that is needed, after fetch returned false.
  [[noreturn]] void fail_for_lack_of(const std::string& file) const;

 private:
  struct Description {
    std::string commit;
    std::string blob;
    int64_t bytes = 0;  // 0 if the hub does not say
  };

  std::string url_of(const std::string& commit, const std::string& file) const;
  std::optional<Description> describe(const std::string& file) const;
  void download(const std::string& file, const Description& description) const;
  // Returns if another attempt is worth making.
  void handle_failure(const std::string& url, const Download::Outcome& outcome, int attempt) const;
  fs::path absence_marker(const std::string& file) const;
  void link(const std::string& file, const Description& description);

  std::string name_;
  std::string where_;
  std::string endpoint_;
  bool offline_;
  fs::path folder_;
  std::string commit_;  // empty until a file is cached
};

}  // namespace lockstep
