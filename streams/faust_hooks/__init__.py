"""The parts of Faust that we replace."""
