file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
target_sources(shardtune_backend PRIVATE ${kernels})
set_source_files_properties(${kernels} TARGET_DIRECTORY shardtune_backend PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON)
set(flags --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(SHARDTUNE_WERROR)
  list(APPEND flags --Werror=all-warnings)
endif()
target_compile_options(shardtune_backend PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:${flags}>)
target_link_libraries(shardtune_backend PRIVATE CUDA::cudart_static CUDA::cublasLt shardtune_cudnn
                      ${CMAKE_DL_LIBS})

# cuDNN's frontend is slow to compile, and only describes graphs.
set_source_files_properties(attention/cudnn_plan.cpp TARGET_DIRECTORY shardtune_backend PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)

# fmt 9 turns constexpr off under nvcc, and then fails to compile as C++20.
target_compile_definitions(shardtune_backend PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1;FMT_CONSTEVAL=>")
