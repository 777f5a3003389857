#include "hub/hub.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "core/error.h"
#include "core/log.h"
#include "core/strings.h"
#include "files/quantities.h"

namespace lockstep {
namespace {

constexpr int attempts = 3;
constexpr int64_t default_stall_seconds = 30;
constexpr int64_t bytes_worth_a_bar = int64_t{8} << 20;

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

fs::path folder_variable(const char* name, const fs::path& fallback) {
  return with_home_expanded(variable(name, fallback));
}

fs::path hub_home() {
  return folder_variable("HF_HOME", folder_variable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
}

std::string hub_token() {
  const std::string token = variable("HF_TOKEN");
  const fs::path login = hub_home() / "token";
  return std::string(trimmed(token.empty() && is_file(login) ? read_file(login) : token));
}

// Such a word is safe as one part of a path or a URL.
bool is_plain_word(std::string_view word) {
  return !word.empty() && word[0] != '.' && std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  });
}

// Large files are redirected to a store, and the hub's own answer then holds their description.
std::string header(const Download::Headers& headers, const char* name, const char* other = "") {
  auto found = headers.find(name);
  if (found == headers.end()) found = headers.find(other);
  std::string value = found == headers.end() ? "" : found->second;
  if (value.starts_with("W/")) value.erase(0, 2);
  std::erase(value, '"');
  return value;
}

Download request_for(std::string url) {
  const auto stall_seconds = parse_count(variable("HF_HUB_DOWNLOAD_TIMEOUT"));
  return {std::move(url), hub_token(),
          std::max<int64_t>(1, stall_seconds.value_or(default_stall_seconds))};
}

}  // namespace

bool HubModel::is_name(const std::string& name) {
  const size_t slash = name.find('/');
  return is_plain_word(name.substr(0, slash)) && is_plain_word(name.substr(slash + 1));
}

HubModel::HubModel(std::string name, std::string where)
    : name_(std::move(name)),
      where_(std::move(where)),
      endpoint_(variable("HF_ENDPOINT", "https://huggingface.co")),
      offline_(variable("HF_HUB_OFFLINE") == "1" ||
               parse_flag(variable("HF_HUB_OFFLINE")).value_or(false)) {
  endpoint_.erase(endpoint_.find_last_not_of('/') + 1);
  folder_ = folder_variable("HF_HUB_CACHE", hub_home() / "hub") /
            ("models--" + replaced(name_, "/", "--"));
  if (is_file(folder_ / "refs/main")) commit_ = trimmed(read_file(folder_ / "refs/main"));
  if (!is_plain_word(commit_)) commit_.clear();
}

bool HubModel::is_cached(const std::string& file) const {
  return !commit_.empty() && is_file(snapshot() / file);
}

fs::path HubModel::absence_marker(const std::string& file) const {
  return folder_ / ".no_exist" / commit_ / file;
}

bool HubModel::fetch(const std::string& file) {
  if (is_cached(file)) return true;
  if (offline_ || (!commit_.empty() && is_file(absence_marker(file)))) return false;

  const std::optional<Description> description = describe(file);
  if (description) {
    if (!is_file(folder_ / "blobs" / description->blob)) download(file, *description);
    link(file, *description);
  } else if (!commit_.empty()) {
    make_folder(absence_marker(file).parent_path());
    write_file(absence_marker(file), "");
  }
  return description.has_value();
}

std::string HubModel::url_of(const std::string& commit, const std::string& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", endpoint_, name_, commit, file);
}

// Mirrors describe a file only in their answer to HEAD.
std::optional<HubModel::Description> HubModel::describe(const std::string& file) const {
  const Download request = request_for(url_of(commit_.empty() ? "main" : commit_, file));
  for (int attempt = 1;; ++attempt) {
    const Download::Outcome outcome = request.run();
    const Download::Headers& headers = outcome.headers;
    if (outcome.status == 200 || headers.contains("x-linked-size")) {
      Description description{
          header(headers, "x-repo-commit"), header(headers, "x-linked-etag", "etag"),
          parse_count(header(headers, "x-linked-size", "content-length")).value_or(0)};
      if (is_plain_word(description.commit) && is_plain_word(description.blob)) return description;
      throw InputError("{}: {} does not answer like a model hub: no valid ETag and X-Repo-Commit",
                       where_, endpoint_);
    }
    if (outcome.status == 404) return {};
    handle_failure(request.url, outcome, attempt);
  }
}

void HubModel::download(const std::string& file, const Description& description) const {
  make_folder(folder_ / "blobs");
  Download request = request_for(url_of(description.commit, file));
  for (int attempt = 1;; ++attempt) {
    AtomicFile blob(folder_ / "blobs" / description.blob);
    int64_t received = 0;
    request.receive = [&](std::string_view bytes) {
      blob.write(bytes);
      received += std::ssize(bytes);
      if (description.bytes < bytes_worth_a_bar || received > description.bytes) return;
      log::status(static_cast<double>(received) / static_cast<double>(description.bytes),
                  fmt::format("fetching {}/{}: {} of {}", name_, file, log::human_bytes(received),
                              log::human_bytes(description.bytes)));
    };
    Download::Outcome outcome = request.run();
    if (outcome.status == 200 && outcome.failure.empty()) {
      if (description.bytes == 0 || received == description.bytes) return blob.commit();
      outcome.failure = fmt::format("{} of {} bytes arrived", received, description.bytes);
    }
    handle_failure(request.url, outcome, attempt);
  }
}

void HubModel::handle_failure(const std::string& url, const Download::Outcome& outcome,
                              int attempt) const {
  if (outcome.status == 401 || outcome.status == 403) {
    throw InputError(
        "{}: '{}' is not a folder, and {} refuses it (HTTP {}): check the name, or set HF_TOKEN "
        "for a private or gated model",
        where_, name_, endpoint_, outcome.status);
  }
  const std::string failure =
      outcome.failure.empty() ? fmt::format("HTTP {}", outcome.status) : outcome.failure;
  // Without any answer, the network is probably absent, and trying again only wastes time.
  if (attempt == attempts || outcome.status == 0) {
    throw InputError("{}: '{}' is not a folder, and fetching {} failed: {}", where_, name_, url,
                     failure);
  }
  log::warn("{}: {}; trying again", url, failure);
  std::this_thread::sleep_for(std::chrono::milliseconds(250 * attempt));
}

void HubModel::link(const std::string& file, const Description& description) {
  const fs::path blob = fs::path("blobs") / description.blob;
  const bool is_first = commit_.empty();
  if (is_first) commit_ = description.commit;
  make_folder(snapshot());
  std::error_code error;
  if (!is_cached(file)) fs::remove(snapshot() / file, error);  // a link whose blob is gone
  fs::create_symlink("../.." / blob, snapshot() / file, error);
  // Some file systems have no links.
  if (!is_cached(file)) copy_file_atomically(folder_ / blob, snapshot() / file);
  sync_to_disk(snapshot());
  if (is_first) {
    make_folder(folder_ / "refs");
    write_file(folder_ / "refs/main", commit_);
  }
}

void HubModel::fail_for_lack_of(const std::string& file) const {
  if (offline_) {
    throw InputError(
        "{}: '{}' is not a folder, {} has no {}, and HF_HUB_OFFLINE forbids fetching it", where_,
        name_, folder_.string(), file);
  }
  if (commit_.empty()) {
    throw InputError("{}: '{}' is neither a folder nor a model at {}", where_, name_, endpoint_);
  }
  throw InputError("{}: the model '{}' at {} has no {}", where_, name_, endpoint_, file);
}

}  // namespace lockstep
