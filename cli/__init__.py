"""The `tcfm` program: argument handling, terminal output and exit statuses, over `tcfm.workflows`."""
