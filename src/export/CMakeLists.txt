# ggml comes from GGML_ROOT, the system, conda, or the package that scripts/setup unpacks; without
# it the program refuses `format: gguf` and says why.
set(ggml_places HINTS ${GGML_ROOT} ENV GGML_ROOT PATHS ${PROJECT_SOURCE_DIR}/.deps/ggml)
find_path(GGML_INCLUDE_DIR gguf.h ${ggml_places} PATH_SUFFIXES include)
find_library(GGML_LIBRARY ggml-base ${ggml_places} PATH_SUFFIXES lib)
if(NOT GGML_INCLUDE_DIR OR NOT GGML_LIBRARY)
  message(STATUS "ggml was not found: building without GGUF")
  shardtune_layer(export COLD LINK shardtune_setup EXCLUDE "/gguf/file.cpp$")
  return()
endif()

shardtune_layer(export COLD LINK shardtune_setup EXCLUDE "/gguf/no_ggml.cpp$")
target_include_directories(shardtune_export SYSTEM PRIVATE ${GGML_INCLUDE_DIR})
target_link_libraries(shardtune_export PRIVATE ${GGML_LIBRARY})

cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${GGML_LIBRARY} is_ours)
if(is_ours)
  file(GLOB versions ${GGML_LIBRARY}.*)
  install(FILES ${versions} DESTINATION ${CMAKE_INSTALL_LIBDIR}/shardtune)
  shardtune_licences(ggml ${PROJECT_SOURCE_DIR}/.deps/ggml/licenses/*)
endif()
