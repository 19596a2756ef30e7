"""Released modules that have moved. `cachelaw` has this folder on its `__path__`."""
