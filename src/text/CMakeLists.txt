find_package(nlohmann_json REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

shardtune_layer(text LINK shardtune_core)
target_include_directories(shardtune_text SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(shardtune_text PRIVATE
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
