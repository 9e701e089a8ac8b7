add_library(netns STATIC loopback.c)
target_link_libraries(netns PUBLIC base PkgConfig::MNL)
