"""What agents are built from: readers, cores and policies."""
