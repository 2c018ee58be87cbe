"""Taking profiles, which show the stage, file and function that cause a cost.

Each source of evidence gives an `Attribution`: emulated.py from the emulator, estimated.py from a
native trace, sgx_profile.py from a debug Gramine on hardware, and perf.py from Linux's perf.
"""
