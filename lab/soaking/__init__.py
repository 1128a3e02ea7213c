"""The parts of `./dev soak`."""
