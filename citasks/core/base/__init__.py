"""What all of citasks stands on: results, errors, files, processes, the cache and the console."""
