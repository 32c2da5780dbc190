"""The run folder: what it holds, and how it is written and read."""
