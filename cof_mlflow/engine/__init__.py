"""From recipes to pictures to predictions: segmenting, editing, batches, shards, resuming and Spark."""
