"""Reading the log back: `verify` balances the books, and `replay` shows what happened."""
