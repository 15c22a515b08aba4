"""A run as the command line describes it: options, the built-in problems, and their data."""
