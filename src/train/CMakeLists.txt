find_package(Boost 1.74 REQUIRED CONFIG)

shardtune_layer(train COLD LINK shardtune_infer)
target_link_libraries(shardtune_train PRIVATE Boost::headers)

file(READ trackers/wandb_client.py wandb_client)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS trackers/wandb_client.py)
file(CONFIGURE OUTPUT wandb_client.h @ONLY
     CONTENT "inline constexpr const char* kWandbClient = R\"py(@wandb_client@)py\";\n")
target_include_directories(shardtune_train SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
