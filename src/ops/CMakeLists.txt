shardtune_layer(ops COLD LINK shardtune_graph)
