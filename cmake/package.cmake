# `cpack` in the build folder makes a .deb for the release of Debian or Ubuntu that built it.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The hutch project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Linux sandbox for coding agents and CI")
set(CPACK_PACKAGE_DESCRIPTION
    "In milliseconds hutch gives a job a Debian of its own, or any Docker image,
with root, apt and a shell that remembers. It needs no Docker, no daemon and
no root.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# For pulls, for the default image, and for more than one user inside.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, debian-archive-keyring, mmdebstrap, uidmap")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/package_layout.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
include(CPack)
