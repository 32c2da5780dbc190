"""What every layer shares with the user: errors, settings, the console, and names."""
