# A program of its own, so that hutch does not pay for loading libgit2 at every start.
pkg_check_modules(GIT2 REQUIRED IMPORTED_TARGET libgit2)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

add_executable(hutch-diff
  binary.c compare.c listing.c main.c output.c patch.c patch_file.c places.c)
target_link_libraries(hutch-diff PRIVATE rootfs PkgConfig::GIT2 PkgConfig::ZLIB)
hutch_program(hutch-diff libexec/hutch)
