find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)

shardtune_layer(train LINK shardtune_runtime shardtune_models shardtune_data)
target_link_libraries(shardtune_train PRIVATE nlohmann_json::nlohmann_json yaml-cpp Boost::headers)
