# shardtune::shardtune, the library that outside programs link. It is shared, and exports the one
# public header alone, so its users need none of our dependencies and depend on no inner layer.

add_library(shardtune_library SHARED src/api/shardtune.cpp)
add_library(shardtune::shardtune ALIAS shardtune_library)
target_include_directories(shardtune_library PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(shardtune_library PUBLIC cxx_std_20)
target_compile_options(shardtune_library PRIVATE ${SHARDTUNE_WARNINGS})
target_link_libraries(shardtune_library PRIVATE shardtune_train)
target_link_options(shardtune_library PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(shardtune_library PROPERTIES
  OUTPUT_NAME shardtune
  EXPORT_NAME shardtune
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR})
