#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace lockstep {

struct Download {
  // Names are in lower case. Of a header that several redirects send, the last one stands.
  using Headers = std::map<std::string, std::string, std::less<>>;

  std::string url;
  std::string token;  // goes to the URL's own host only, never along a redirect to another
  int64_t stall_seconds = 0;
  // Takes the body of a 200 answer, piece by piece. Without it, only the headers are asked for.
  std::function<void(std::string_view)> receive;

  struct Outcome {
    int status = 0;
    Headers headers;
    std::string failure;  // why no whole answer came; empty if one did
  };
  // Throws only what `receive` throws.
  Outcome run() const;
};

}  // namespace lockstep
