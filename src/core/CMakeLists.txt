find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

shardtune_layer(core LINK fmt::fmt Threads::Threads)
target_link_libraries(shardtune_core PRIVATE spdlog::spdlog)
target_include_directories(shardtune_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
