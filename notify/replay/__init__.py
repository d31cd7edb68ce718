"""`notify replay`: the log as transitions. It only reads."""
