# pip starts CMake itself, so the setup that scripts/build does first happens here. It comes
# before project(), so that a missing compiler is named with the other packages.
execute_process(COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/lib/set_up_for_pip
                OUTPUT_VARIABLE settings COMMAND_ERROR_IS_FATAL ANY)
cmake_language(EVAL CODE "${settings}")
