"""Released modules that have moved. `cachelaw_oracle` has this folder on its `__path__`."""
