"""One module per command. `dispatch` declares their interface, and prints what their workflows log."""
