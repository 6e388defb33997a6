/* A GPU in software: the driver calls of runtime/cuda/driver.h, carried out by interpreting PTX text.
 * docs/simulator.md says what it checks and what it counts. */
#ifndef HLOC_RUNTIME_SIM_SIM_H
#define HLOC_RUNTIME_SIM_SIM_H

#include "runtime/cuda/driver.h"

/* The driver of a machine with one chip of compute capability 80, 86, 89, 90, 100 or 120; null for any other.
 *
 * Work is done when it is enqueued, or when its graph is launched, and that call returns its fault. As on a
 * GPU, a kernel's fault also fails all later work until the context is released. Threads may share a driver;
 * their calls take turns. */
__attribute__((visibility("default"))) const Driver *sim_driver(int chip);

#endif
