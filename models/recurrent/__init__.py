"""LSTM language models: AWD-LSTM and ELMo."""
