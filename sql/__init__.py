"""The SQL that turns verdicts into scores, and the description of every table."""
