find_package(yaml-cpp REQUIRED)

shardtune_layer(options COLD LINK shardtune_objectives shardtune_runtime)
target_link_libraries(shardtune_options PRIVATE yaml-cpp)
