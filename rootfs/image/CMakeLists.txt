pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(hutch-image ${sources})
target_link_libraries(hutch-image PRIVATE
  rootfs PkgConfig::ARCHIVE PkgConfig::CAP PkgConfig::SECCOMP PkgConfig::ZLIB)
hutch_program(hutch-image libexec/hutch)
