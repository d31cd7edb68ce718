"""The Faust agents: one for each kind of input topic."""
