lockstep_library(io
  SOURCES deck.cpp deck_keys.cpp deck_values.cpp download.cpp event_file.cpp files.cpp hub.cpp
          json.cpp line_reader.cpp model_config.cpp model_folder.cpp pickle.cpp quantities.cpp
          safetensors.cpp torch_file.cpp utf8.cpp weights.cpp yaml.cpp zip.cpp
  PUBLIC lockstep_core nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl PkgConfig::yaml ZLIB::ZLIB)
