"""The tables' local copy in RocksDB, and the rows staged over it."""
