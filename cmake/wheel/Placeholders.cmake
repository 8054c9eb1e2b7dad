# shardtune_placeholder(NAME LIBRARY MAJOR)
# NVIDIA's libraries are optional, but the loader starts no program that lacks one. So the wheel
# ends its library path with a tiny library of the same name and functions; see placeholder.c.in.
function(shardtune_placeholder name library major)
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${library}
                  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " T ${name}[A-Za-z0-9_]+" functions "${symbols}")
  list(REMOVE_ITEM functions " T ${name}GetVersion")
  list(TRANSFORM functions REPLACE " T (.+)" "ABSENT(\\1)")
  list(JOIN functions "\n" functions)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/placeholder.c.in placeholders/${name}.c @ONLY)

  set(target shardtune_placeholder_${name})
  add_library(${target} SHARED ${PROJECT_BINARY_DIR}/placeholders/${name}.c)
  # NVIDIA's symbols carry their file's name as a version.
  target_link_options(${target} PRIVATE LINKER:--default-symver)
  # A wheel holds no links, so the file itself has the name that the loader asks for.
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.${major} LIBRARY_OUTPUT_DIRECTORY placeholders)
  install(TARGETS ${target} DESTINATION lib/placeholders)
endfunction()
