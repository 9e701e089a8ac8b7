/* Opens the store. Runs as the caller, outside any sandbox. */
#include "rootfs/store.h"
