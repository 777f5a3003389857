lockstep_library(formats PUBLIC lockstep_files PRIVATE PkgConfig::protobuf)
