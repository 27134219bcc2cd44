"""Many data sets: chunks, shards, resuming and executors. Nothing here knows any one model."""
