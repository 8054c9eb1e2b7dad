shardtune_layer(runtime COLD LINK shardtune_plan shardtune_io)

find_package(Boost 1.74 REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
target_link_libraries(shardtune_runtime PRIVATE Boost::headers nlohmann_json::nlohmann_json
                                                OpenMP::OpenMP_CXX)
