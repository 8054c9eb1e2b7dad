shardtune_layer(parallel LINK shardtune_graph)
