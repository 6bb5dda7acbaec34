"""Protocol simulators: each serves a robot's network protocol on a loopback address, with MuJoCo as its physics."""
