shardtune_layer(infer COLD LINK shardtune_setup)
