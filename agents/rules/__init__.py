"""The learning rules of glimpse agents."""
