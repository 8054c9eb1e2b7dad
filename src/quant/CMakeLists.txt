
shardtune_layer(quant LINK shardtune_core)
target_link_libraries(shardtune_quant PRIVATE OpenMP::OpenMP_CXX)
# A fused multiply-add rounds differently, and the codes must not depend on the processor.
target_compile_options(shardtune_quant PRIVATE -ffp-contract=off)
set_source_files_properties(dense.cpp quantize.cpp PROPERTIES COMPILE_OPTIONS -O3)
