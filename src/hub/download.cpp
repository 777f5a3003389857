#include "hub/download.h"

#include <curl/curl.h>

#include <cstdlib>
#include <exception>
#include <memory>

#include "core/error.h"
#include "core/progress.h"
#include "files/quantities.h"

namespace lockstep {
namespace {

constexpr long most_redirects = 10;

struct Transfer {
  const Download& download;
  CURL* curl;
  std::exception_ptr error;  // it must not unwind through libcurl
};

int status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

// libcurl tells the number of redirects, but not of the requests that it repeats when a connection
// drops. Those, and the numbers after the last request, have no headers.
Download::Headers headers_of(CURL* curl) {
  Download::Headers headers;
  for (int request = 0; request < 4 * most_redirects; ++request) {
    curl_header* header = curl_easy_nextheader(curl, CURLH_HEADER, request, nullptr);
    if (header != nullptr) headers.erase("content-length");  // a redirect's is of its own body
    for (; header != nullptr; header = curl_easy_nextheader(curl, CURLH_HEADER, request, header)) {
      if (*header->value != '\0') headers[lower_case(header->name)] = header->value;
    }
  }
  return headers;
}

size_t on_body(char* data, size_t /*one*/, size_t bytes, Transfer* transfer) {
  try {
    if (status_of(transfer->curl) == 200) transfer->download.receive({data, bytes});
    return bytes;
  } catch (...) {
    transfer->error = std::current_exception();
    return 0;
  }
}

// A stalled transfer is for libcurl's own deadline to end, with a better message than a watchdog's.
int on_tick(void* /*data*/, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  progress::beat();
  return 0;
}

}  // namespace

Download::Outcome Download::run() const {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  if (curl == nullptr) throw RunError("{}: cannot start libcurl", url);
  Transfer transfer{*this, curl};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  if (!receive) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, most_redirects);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(long{stall_seconds}, 15L));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{stall_seconds});
  if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  // The curl program reads these, but the library does not.
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    const char* file = std::getenv(name);
    if (file != nullptr && *file != '\0') curl_easy_setopt(curl, CURLOPT_CAINFO, file);
  }
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  return {status_of(curl), headers_of(curl), code == CURLE_OK ? "" : curl_easy_strerror(code)};
}

}  // namespace lockstep
