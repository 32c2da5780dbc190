"""Many runs on equal terms, here or on a cluster."""

DEFAULT_AGENTS = "soft,ram,cram,cnn"
