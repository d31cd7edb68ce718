"""What each command does on its home partition."""
