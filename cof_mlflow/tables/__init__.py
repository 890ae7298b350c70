"""CoF tables and metrics: pure functions of the result table and the image table."""
