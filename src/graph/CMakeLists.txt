shardtune_layer(graph LINK shardtune_backend)
