"""One coverage figure for all suites, shards and cells."""
