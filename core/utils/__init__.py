"""File output, configuration files, processes and other code that is not specific to robots."""
