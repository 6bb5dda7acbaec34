# The latency of every interface and of a baseline. Run it on an idle machine.
name: speed
