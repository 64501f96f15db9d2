# What the wheel holds besides the module. pip runs this, through pyproject.toml.
cmake_minimum_required(VERSION 3.24)
project(darknet_wheel LANGUAGES C)

if(NOT MSVC)
    set(CMAKE_C_FLAGS_RELEASE -O2) # as the Makefile builds it, and as it is measured
endif()
set(DARKNET_FETCH_PARSERS ON)
add_subdirectory(../.. darknet)
set_target_properties(darknet darknet_shared PROPERTIES EXCLUDE_FROM_ALL OFF)

# A wheel cannot hold links, so the library goes in under the one name that the module opens.
install(FILES $<TARGET_FILE:darknet_shared> DESTINATION darknet
        RENAME $<IF:$<BOOL:${WIN32}>,darknet.dll,libdarknet.so>)
install(FILES ../../darknet.h ../../LICENSE DESTINATION darknet)
install(DIRECTORY ../../cfg DESTINATION darknet FILES_MATCHING REGEX "\\.(cfg|names)$" PATTERN builtin.weights)

# The command goes among the environment's programs, and finds COCO's names from there as after `make install`.
install(PROGRAMS $<TARGET_FILE:darknet> DESTINATION "${SKBUILD_SCRIPTS_DIR}")
install(DIRECTORY ../../cfg DESTINATION "${SKBUILD_DATA_DIR}/share/darknet" FILES_MATCHING REGEX "\\.(cfg|data|names)$")
