shardtune_layer(runtime COLD LINK shardtune_plan shardtune_io)

find_package(Boost 1.74 REQUIRED CONFIG)
target_link_libraries(shardtune_runtime PRIVATE Boost::headers OpenMP::OpenMP_CXX)
