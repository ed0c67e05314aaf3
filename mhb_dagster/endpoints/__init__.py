"""Calls to models: requests, replies, pace, prices and batches. Nothing here knows a benchmark."""
