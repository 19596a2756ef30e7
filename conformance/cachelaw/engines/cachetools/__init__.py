"""The cachetools library."""
