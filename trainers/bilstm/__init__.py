"""What the BiLSTM task model reads: words, their vectors, and the states of a frozen language model."""
