"""What a trained agent is worth: metrics, cost, export and pictures."""
