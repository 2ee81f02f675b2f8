"""The container's first process. Usage: supervise.py STATUS_FILE SECONDS COMMAND...

The probe cannot be that process itself: the kernel drops signals sent to it, abort's included,
and an engine reports a death by signal 11 and exit(139) alike.
"""

import os
import signal
import sys

status_file, seconds, *command = sys.argv[1:]
# The time limit is enforced from outside. This one only ends a container whose client was killed.
signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + signal.SIGKILL))
signal.alarm(int(seconds))

probe = os.spawnvp(os.P_NOWAIT, command[0], command)
ended, status = os.wait()
while ended != probe:  # orphans come to us
    ended, status = os.wait()
with open(status_file, "w") as target:
    target.write(str(-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))
