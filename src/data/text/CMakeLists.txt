shardtune_layer(text LINK shardtune_core)
