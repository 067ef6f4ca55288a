"""Word vectors: training, files, queries and scores."""
