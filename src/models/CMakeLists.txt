shardtune_layer(models COLD LINK shardtune_ops shardtune_io)
# Families use the same names for their parts.
file(GLOB families CONFIGURE_DEPENDS families/*.cpp)
set_source_files_properties(${families} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
