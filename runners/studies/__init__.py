"""Many runs on equal terms, here or on a cluster."""
