/* One stream of a relay. */
#pragma once

#include "cli/console.h"

/* A thread's function, which takes a struct pump. It copies until the stream or the command ends,
 * and then closes the command's side. */
void *run_pump(void *argument);
