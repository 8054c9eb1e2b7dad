include(GNUInstallDirs)
find_package(simdjson REQUIRED)
find_package(Iconv REQUIRED)
find_package(ZLIB REQUIRED)
find_package(yaml-cpp REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(SNDFILE_INCLUDE_DIR sndfile.h REQUIRED)
find_library(SNDFILE_LIBRARY sndfile REQUIRED)
find_path(SOXR_INCLUDE_DIR soxr.h REQUIRED)
find_library(SOXR_LIBRARY soxr REQUIRED)

shardtune_layer(data LINK shardtune_graph shardtune_io EXCLUDE "/src/data/parquet/")
target_include_directories(shardtune_data SYSTEM PRIVATE
  ${UTF8PROC_INCLUDE_DIR} ${SNDFILE_INCLUDE_DIR} ${SOXR_INCLUDE_DIR})
target_link_libraries(shardtune_data PRIVATE simdjson::simdjson Iconv::Iconv ZLIB::ZLIB yaml-cpp
  ${UTF8PROC_LIBRARY} ${SNDFILE_LIBRARY} ${SOXR_LIBRARY} ${CMAKE_DL_LIBS})

set(module_folder ${CMAKE_INSTALL_LIBDIR}/shardtune)
file(RELATIVE_PATH from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/shardtune)
set_source_files_properties(readers/parquet_reader.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDTUNE_MODULE_FOLDER="${from_program}")
add_subdirectory(parquet)
