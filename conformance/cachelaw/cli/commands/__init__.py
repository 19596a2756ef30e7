"""One module for each subcommand, which it exports under its own name."""
