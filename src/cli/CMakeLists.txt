shardtune_layer(cli LINK shardtune_train)
