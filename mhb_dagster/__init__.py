"""Dagster assets over DuckDB that score how a chatbot handles mental-health conversations."""
