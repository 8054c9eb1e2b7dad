shardtune_layer(models COLD LINK shardtune_ops shardtune_io)
