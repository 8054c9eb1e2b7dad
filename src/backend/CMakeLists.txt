shardtune_layer(backend LINK shardtune_quant EXCLUDE "/backend/cuda/")
add_subdirectory(cpu)
