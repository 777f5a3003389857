"""What the benchmarks train: models, data and decks, and running Lockstep on them."""
