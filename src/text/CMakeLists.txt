find_package(nlohmann_json REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

shardtune_layer(text LINK shardtune_core)
target_include_directories(shardtune_text SYSTEM PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(shardtune_text PRIVATE nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY})
