shardtune_layer(ops LINK shardtune_graph)
