find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

shardtune_layer(core LINK fmt::fmt Threads::Threads)
target_link_libraries(shardtune_core PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog
                                             ${PCRE2_LIBRARY})
target_include_directories(shardtune_core SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
target_link_options(shardtune_core INTERFACE LINKER:--build-id)
