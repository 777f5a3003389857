#include "cli/commands.h"
#include "report/page.h"

namespace lockstep::cli {

void write_report(const std::vector<std::string>& folders) {
  std::vector<report::History> runs;
  runs.reserve(folders.size());
  for (const std::string& folder : folders) runs.push_back(report::History::read(folder));
  const fs::path page = fs::path(folders.front()) / "report.html";
  write_file(page, report::page_of(runs));
  print(page.string());
}

}  // namespace lockstep::cli
