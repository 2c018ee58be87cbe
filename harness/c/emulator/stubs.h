/* These are the labels in stubs.S, in the order in which they lie in memory. */
#pragma once

extern const char fast_eenter[], fast_eenter_counted[];
extern const char fast_eexit[], fast_eexit_counted[], fast_end[];
extern const char recorded_exit[];
