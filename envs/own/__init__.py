"""Users' own images: folders, tables and tensors."""
