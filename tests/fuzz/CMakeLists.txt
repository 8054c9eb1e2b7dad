# fuzz/build links these with libFuzzer. Compiling them here keeps them in step with the parsers.
file(GLOB targets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/fuzz/*.cpp)
add_library(fuzz_targets OBJECT ${targets})
target_link_libraries(fuzz_targets PRIVATE shardtune_core)
target_compile_options(fuzz_targets PRIVATE -O0 ${SHARDTUNE_WARNINGS})
