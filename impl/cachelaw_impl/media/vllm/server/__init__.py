"""The shared cache in a running vLLM server. Read `hooks` first.

An item is leased at every moment from its processing to its last read. The front end holds it until
the request ends there. The core either reads it on arrival or, if the workers are to read it, takes
a lease of its own. So only a core can miss, which fails one request, and only after the front end
has given that request up. A worker, where a miss would end the engine, never does.
"""
