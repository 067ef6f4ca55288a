# ELMo: a language model that reads the spelling of words in both directions, and a tagger on top of it.
# Paths are relative to this file. `lmkiln plan elmo.yaml` checks them and estimates the cost.
name: elmo
steps:
  # Dumps or text: files, folders or globs.
  text: {kind: corpus, sources: [text/]}

  # With byte-level BPE the shards keep the spelling of every word, however rare, in any language.
  vocab: {kind: tokenizer, corpus: step:text, type: bpe, size: 16384}
  data: {kind: shards, corpus: step:text, tokenizer: step:vocab}

  # `tiny` and `mini` suit CPUs. `base` is the paper's model.
  bilm: {kind: pretrain, data: step:data, model: elmo-tiny, tokens: 10M}

  # One word and its tag on each line, and a blank line after each sentence.
  tagger: {kind: finetune, model: step:bilm, task: tag, crf: true, train: train.conll, valid: valid.conll, epochs: 8}
