# The module that reads Parquet. Arrow comes from ARROW_ROOT, the system, conda, or the pyarrow
# wheel that scripts/setup unpacks; without it the program refuses Parquet files and says why.
find_path(ARROW_INCLUDE_DIR parquet/arrow/reader.h
          HINTS ${ARROW_ROOT} ENV ARROW_ROOT PATHS ${PROJECT_SOURCE_DIR}/.deps/arrow/pyarrow
          PATH_SUFFIXES include)
if(NOT ARROW_INCLUDE_DIR)
  message(STATUS "Arrow was not found: building without Parquet")
  return()
endif()

# A wheel keeps its libraries beside `include`, under their versioned names alone.
cmake_path(GET ARROW_INCLUDE_DIR PARENT_PATH root)
file(GLOB libraries ${root}/libarrow.so.* ${root}/libparquet.so.*)
if(libraries)
  install(FILES ${libraries} DESTINATION ${module_folder})
  shardtune_licences(arrow ${root}-*.dist-info/licenses/* ${root}-*.dist-info/*.txt)
  set(library_path "$ORIGIN")
else()
  find_library(ARROW_LIBRARY arrow HINTS ${root} PATH_SUFFIXES lib lib64 REQUIRED)
  find_library(PARQUET_LIBRARY parquet HINTS ${root} PATH_SUFFIXES lib lib64 REQUIRED)
  set(libraries ${ARROW_LIBRARY} ${PARQUET_LIBRARY})
  cmake_path(GET ARROW_LIBRARY PARENT_PATH library_path)
endif()

add_library(shardtune_parquet MODULE module.cpp)
target_include_directories(shardtune_parquet PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(shardtune_parquet SYSTEM PRIVATE ${ARROW_INCLUDE_DIR})
target_compile_options(shardtune_parquet PRIVATE ${SHARDTUNE_WARNINGS})
target_link_libraries(shardtune_parquet PRIVATE ${libraries})
set_target_properties(shardtune_parquet PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  CXX_VISIBILITY_PRESET hidden
  INSTALL_RPATH "${library_path}")
add_dependencies(shardtune_data shardtune_parquet)
install(TARGETS shardtune_parquet LIBRARY DESTINATION ${module_folder})
