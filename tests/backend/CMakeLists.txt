shardtune_tests(backend LINK shardtune_backend)
# These do the arithmetic of the definitions and comparisons, on millions of elements.
set_source_files_properties(grid.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
