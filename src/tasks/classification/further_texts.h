#pragma once

#include <span>

#include "data/records/record.h"

namespace lockstep {

// Refuses a file whose first records have a text beside those that are read. It tells texts from
// ids and other metadata by their names and their values.
void refuse_further_texts(std::span<const Record> records);

}  // namespace lockstep
