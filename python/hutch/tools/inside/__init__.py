"""What runs inside a sandbox. It is copied to the cache, and cannot import `hutch`."""
