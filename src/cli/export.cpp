#include "checkpoint/export.h"

#include <future>

#include "cli/commands.h"
#include "core/log.h"
#include "train/checkpointer.h"

namespace lockstep::cli {
namespace {

// Those of the run's deck, which the first release did not record, with the command line's on top.
Deck::Export export_options(const Checkpoint& checkpoint,
                            const std::vector<std::string>& overrides) {
  const Manifest& manifest = checkpoint.manifest();
  Deck::Export options =
      parse_export_keys(manifest.deck, checkpoint.folder() / manifest_file, overrides);
  if (!options.merge && !manifest.lora) {
    throw InputError("command line: export.merge: the checkpoint has no adapter");
  }
  return options;
}

}  // namespace

void export_checkpoint(const std::string& checkpoint, const std::string& out,
                       const std::vector<std::string>& overrides) {
  fs::path folder = fs::weakly_canonical(fs::absolute(out));
  if (!folder.has_filename()) folder = folder.parent_path();  // "new/"
  // The export takes the folder's place, so nothing may be in it, nor the user's shell.
  if (fs::exists(folder) &&
      (!is_folder(folder) || !fs::is_empty(folder) || folder == fs::current_path())) {
    throw InputError("{}: it exists already; export into a new folder", out);
  }
  Checkpoint source(newest_checkpoint_in(checkpoint).value_or(checkpoint));
  // It reads three times the bytes that are exported, so it gets a core of its own.
  const std::shared_future verified =
      std::async(std::launch::async, [&] { source.verify(); }).share();
  try {
    make_folder(folder.parent_path());
    export_model(source, export_options(source, overrides), folder, {}, [&] { verified.get(); });
  } catch (const std::exception&) {
    verified.get();  // damage explains whatever else has gone wrong
    throw;
  }
  log::info("wrote {} from {}", out, source.folder().string());
}

}  // namespace lockstep::cli
