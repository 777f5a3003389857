#pragma once

#include "data/prepare.h"

namespace lockstep {

// Turns one rank's pieces into examples on its threads. They reach `add` in the order of the files,
// and `end_piece` is called after each piece's last.
Losses encode_pieces(const Preparation& preparation, std::span<const Piece> pieces,
                     const std::function<void(const Example&)>& add,
                     const std::function<void()>& end_piece);

}  // namespace lockstep
