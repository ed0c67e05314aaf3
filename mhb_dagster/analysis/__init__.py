"""Questions put to the marts. Nothing here calls a model or works out a score."""
