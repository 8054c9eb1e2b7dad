shardtune_layer(setup COLD LINK shardtune_options)
