# cmake --install, and cpack for a .deb. Included by CMakeLists.txt; install.mk installs the same files.
include(GNUInstallDirs)

function(install_descriptions)
    set(VERSION ${PROJECT_VERSION})
    file(RELATIVE_PATH LIB_TO_INCLUDE "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
    set(LIBS "-lm -pthread")
    if(GPU)
        string(APPEND LIBS " -L${CUDAToolkit_LIBRARY_DIR} ${CUDNN_LIBRARY} ${NCCL_LIBRARY}"
                           " -lcudart_static -lstdc++ -ldl -lrt")
    endif()
    foreach(file darknet.pc darknet-config.cmake darknet-config-version.cmake)
        configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${file}.in" ${file} @ONLY)
    endforeach()
    install(FILES "${PROJECT_BINARY_DIR}/darknet.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
    install(FILES "${PROJECT_BINARY_DIR}/darknet-config.cmake" "${PROJECT_BINARY_DIR}/darknet-config-version.cmake"
            DESTINATION "${CMAKE_INSTALL_LIBDIR}/cmake/darknet")
endfunction()

install_descriptions()
install(TARGETS darknet darknet_shared darknet_static)
install(FILES darknet.h TYPE INCLUDE)
install(FILES "${STB}/stb_image.h" "${STB}/stb_image_write.h" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/darknet")
install(DIRECTORY cfg DESTINATION "${CMAKE_INSTALL_DATADIR}/darknet"
        FILES_MATCHING REGEX "\\.(cfg|data|names)$" PATTERN builtin.weights)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md)

# Debian has a package named darknet, of upstream's command.
set(CPACK_GENERATOR DEB CACHE STRING "What cpack makes")
set(CPACK_PACKAGE_NAME darknet-h)
set(CPACK_PACKAGE_CONTACT "The darknet.h authors" CACHE STRING "The maintainer of the .deb")
set(CPACK_PACKAGE_DESCRIPTION "The darknet command, its library and header, and a built-in object detector.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONFLICTS darknet)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
