file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(shardtune ${sources})
target_link_libraries(shardtune PRIVATE shardtune_train shardtune_export)
shardtune_compile_settings(shardtune COLD)
set_target_properties(shardtune PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_source_files_properties(main.cpp doctor.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDTUNE_VERSION="${PROJECT_VERSION}")
