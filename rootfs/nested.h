/* Where things are in a sandbox that may run hutch. See docs/nested.md. */
#pragma once

/* A read-only install of hutch, laid out as a prefix. It also has the folders of a store that hold
 * images. */
#define NESTED_PREFIX "/run/hutch"
/* In that prefix: the host's dynamic loader and libraries, and the programs that need those. */
#define NESTED_LOADER "libexec/hutch/ld.so"
#define NESTED_LIBRARIES "lib"
#define NESTED_PROGRAMS "programs"
/* The only writable part. Overlays stack two deep at most, so a store needs a plain folder. */
#define NESTED_VOLUME NESTED_PREFIX "/var"
#define NESTED_HOME NESTED_VOLUME "/store"
