# oneDNN's own CMake package insists on OpenCL's headers, which the CPU path does not need.
find_path(DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

target_include_directories(shardtune_backend SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(shardtune_backend PRIVATE ${DNNL_LIBRARY} ${OpenMP_CXX_LIBRARIES})
