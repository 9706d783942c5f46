"""Lists, leases and resets this host's accelerators. What differs by GPU vendor is in `gpu_vendors`."""
