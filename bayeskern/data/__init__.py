"""From what users keep their data in, to tensors."""
