"""The simulator, which chains a scenario's layers, and the sampler of random scenarios."""
