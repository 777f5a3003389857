lockstep_library(files
  PUBLIC lockstep_core nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::yaml ZLIB::ZLIB)
