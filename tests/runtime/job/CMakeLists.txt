add_executable(job_probe probe/probe.cpp)
target_link_libraries(job_probe PRIVATE shardtune_runtime)
target_compile_options(job_probe PRIVATE -O0 ${SHARDTUNE_WARNINGS})
set_target_properties(job_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

shardtune_tests(job LINK shardtune_runtime)
add_dependencies(job_tests job_probe)
