shardtune_layer(data LINK shardtune_core)
