# pip starts CMake itself, so the setup that scripts/build does first happens here.
execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/lib/set_up_for_pip
                OUTPUT_VARIABLE settings COMMAND_ERROR_IS_FATAL ANY)
cmake_language(EVAL CODE "${settings}")
