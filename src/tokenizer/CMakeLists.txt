lockstep_library(tokenizer PUBLIC lockstep_hub PRIVATE PkgConfig::utf8proc)
