lockstep_library(text
  SOURCES added_tokens.cpp bpe.cpp character_map.cpp chat_layout.cpp chat_template.cpp
          exact_match.cpp merges.cpp normalizer.cpp pipeline.cpp porter_stemmer.cpp rouge.cpp
          sentencepiece_model.cpp splitter.cpp subwords.cpp tokenizer.cpp tokenizer_class.cpp
          tokenizer_json.cpp unicode.cpp unigram.cpp vocabulary.cpp word_piece.cpp words.cpp
  PUBLIC lockstep_io PRIVATE PkgConfig::utf8proc)
