shardtune_layer(io LINK shardtune_quant)
