# The planner needs two files of cuda/ in every build.
if(SHARDTUNE_WITH_CUDA)
  shardtune_layer(backend LINK shardtune_quant EXCLUDE "/no_cuda.cpp$")
  add_subdirectory(cuda)
else()
  shardtune_layer(backend LINK shardtune_quant EXCLUDE "/backend/cuda/")
  target_sources(shardtune_backend PRIVATE cuda/workspace.cpp cuda/attention/method.cpp)
endif()
add_subdirectory(cpu)
# What the compiler inlines into a kernel should not depend on its neighbours.
set_target_properties(shardtune_backend PROPERTIES UNITY_BUILD OFF)
