find_package(nlohmann_json REQUIRED)
shardtune_layer(models COLD LINK shardtune_ops shardtune_io)
target_link_libraries(shardtune_models PRIVATE nlohmann_json::nlohmann_json)
