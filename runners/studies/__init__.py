"""Many runs on equal terms, here or on a cluster."""

DEFAULT_AGENTS = "usual"
"""It stands for these, by the task's recipe."""
USUAL_AGENTS = {
    "object": "soft,ram,cram,cnn",
    "search": "soft,ram,cram,mil,scout",
    "text": "soft,ram,cram,cnn",
}
