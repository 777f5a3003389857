// Stands in for the NCCL group in a CPU-only build.
#include "comm/group.h"
#include "core/error.h"

namespace lockstep {

std::unique_ptr<Group> open_nccl_group(World& /*world*/, Device& /*gpu*/) {
  throw InputError("cannot use NCCL: {}", visible_gpus().why_none);
}

std::string nccl_version() { return "no NCCL"; }

}  // namespace lockstep
