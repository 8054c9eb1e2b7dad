shardtune_layer(models LINK shardtune_ops shardtune_io)
