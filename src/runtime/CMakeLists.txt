shardtune_layer(runtime LINK shardtune_plan shardtune_io)

find_package(Boost 1.74 REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(shardtune_runtime PRIVATE Boost::headers nlohmann_json::nlohmann_json
                                                OpenMP::OpenMP_CXX)
