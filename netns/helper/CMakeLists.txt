pkg_check_modules(CARES REQUIRED IMPORTED_TARGET libcares)
pkg_check_modules(SLIRP REQUIRED IMPORTED_TARGET slirp>=4.3)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(hutch-net ${sources})
target_link_libraries(hutch-net PRIVATE netns PkgConfig::CARES PkgConfig::SLIRP)
# Newer versions of both deprecate calls that older ones have no other name for.
target_compile_options(hutch-net PRIVATE -Wno-deprecated-declarations)
hutch_program(hutch-net libexec/hutch)
