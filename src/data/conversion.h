#pragma once

#include "data/prepare.h"

namespace lockstep {

// Turns one rank's partitions into examples on its threads. They reach `add` in the order of the
// files, and `end_partition` is called after each partition's last.
Discards convert_partitions(const Preparation& preparation, std::span<const Partition> partitions,
                            const std::function<void(const Example&)>& add,
                            const std::function<void()>& end_partition);

}  // namespace lockstep
