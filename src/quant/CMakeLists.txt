shardtune_layer(quant LINK shardtune_core)
