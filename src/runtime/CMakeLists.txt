shardtune_layer(runtime LINK shardtune_plan shardtune_io)
