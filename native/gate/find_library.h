#pragma once

/* The handle of the real library of this name, or null. */
void *find_library(const char *name);
