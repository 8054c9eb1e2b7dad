# Open MPI's wheel puts its library in the environment's own lib/. That folder cannot be on the
# program's library path: under conda it holds another libstdc++ and libcurl. So the program asks
# for an empty library instead, which alone looks there, and then wherever the system does.
find_package(MPI REQUIRED COMPONENTS C)
find_program(PATCHELF patchelf NO_CACHE REQUIRED)

set(soname libmpi.so.40)
file(REAL_PATH "${MPI_mpi_LIBRARY}" mpi_file)
if(NOT mpi_file MATCHES "/${soname}")
  message(FATAL_ERROR "pip's build needs Open MPI 4.1 or 5, but found ${MPI_C_LIBRARIES}. "
                      "scripts/build takes any MPI")
endif()

file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(shardtune_mpi SHARED ${PROJECT_BINARY_DIR}/empty.c)
target_link_libraries(shardtune_mpi PRIVATE ${MPI_mpi_LIBRARY})
target_link_options(shardtune_mpi PRIVATE LINKER:--no-as-needed LINKER:--disable-new-dtags)
# From lib/python3.N/site-packages/shardtune/lib/shardtune/.
set_target_properties(shardtune_mpi PROPERTIES INSTALL_RPATH $ORIGIN/../../../../../../lib)
install(TARGETS shardtune_mpi DESTINATION lib/shardtune)
install(CODE "execute_process(
  COMMAND \"${PATCHELF}\" --replace-needed ${soname} $<TARGET_FILE_NAME:shardtune_mpi>
          \"\${CMAKE_INSTALL_PREFIX}/bin/shardtune\"
  COMMAND_ERROR_IS_FATAL ANY)")
