find_package(Boost 1.74 REQUIRED CONFIG)

shardtune_layer(train COLD LINK shardtune_infer)
target_link_libraries(shardtune_train PRIVATE Boost::headers)
