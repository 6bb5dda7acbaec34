"""The policy server, its client and their protocol."""
