"""Becomes a command that is sent a signal when its parent dies, as a restarted kernel does.

    python _tether.py PARENT_PID SIGNAL PROGRAM ARGUMENT...

It is a script because `preexec_fn` can deadlock a parent that has threads.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, stop, *command = sys.argv[1:]
    if ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(int(stop))) != 0:
        sys.exit("cannot tie the job to its parent")
    if os.getppid() != int(parent):
        sys.exit("the job's parent has gone")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(command[0], command)
