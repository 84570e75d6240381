"""The ge-core command: a file for each subcommand, and those that they share."""
