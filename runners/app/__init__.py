"""`serve`: a local page on which agents read a user's images, and the user tries to be the agent."""
