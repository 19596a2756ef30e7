"""What `cachelaw init` copies: for each contract, a whole adapter around a stand-in engine."""
