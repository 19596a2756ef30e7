"""Fast caches that obey the cachelaw specification. They import nothing else of cachelaw.

Each subpackage implements the contract of its name.
"""
