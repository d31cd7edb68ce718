"""The Faust timers' jobs: whatever time, and no input record, sets off."""
