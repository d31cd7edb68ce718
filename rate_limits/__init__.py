"""Token buckets and daily counts, in Redis or in one process."""
