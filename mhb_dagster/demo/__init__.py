"""The whole job on sample tasks and a tiny local model."""
