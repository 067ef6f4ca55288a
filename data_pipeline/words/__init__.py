"""Whole words, for word vectors: splitting, counting and co-occurrence."""
