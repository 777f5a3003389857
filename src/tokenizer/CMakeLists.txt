lockstep_library(tokenizer PUBLIC lockstep_hub PRIVATE PkgConfig::protobuf PkgConfig::utf8proc)
