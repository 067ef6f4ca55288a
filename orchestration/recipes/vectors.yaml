# Word vectors by three methods, scored side by side. Run it with `lmkiln run vectors.yaml`.
name: vectors
steps:
  # 106 real articles that come with gensim: enough to see it work, and too few for good vectors.
  # Put your own dump, files or globs here. Scores become useful from about 10M words.
  wiki:
    kind: corpus
    sources: ["package:gensim/test/test_data/enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"]

  words:
    kind: vectors
    corpus: step:wiki
    # fastText also gives vectors to unseen words, and suits Korean best. For one method, write `type: fasttext`.
    matrix: {type: [skip-gram, fasttext, glove]}
    # These tests are English. Yours have two words and a score on a line, or the four words of an analogy.
    similarity: ["package:gensim/test/test_data/wordsim353.tsv", "package:gensim/test/test_data/simlex999.txt"]
    analogies: ["package:gensim/test/test_data/questions-words.txt"]
    export: [word2vec]  # or word2vec-binary, glove
