pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(image STATIC ${sources})
target_link_libraries(image PUBLIC
  rootfs PkgConfig::ARCHIVE PkgConfig::CAP PkgConfig::CURL PkgConfig::ISAL PkgConfig::NETTLE
  PkgConfig::SECCOMP)

add_executable(hutch-image main.c)
target_link_libraries(hutch-image PRIVATE image)
hutch_program(hutch-image libexec/hutch)
