"""The container's first process. Usage: supervise.py STATUS_FILE SECONDS COMMAND...

The probe cannot be that process itself: the kernel drops signals sent to it, abort's included,
and an engine reports a death by signal 11 and exit(139) alike.
"""

import os
import signal
import sys
import threading

status_file, seconds, *command = sys.argv[1:]
# The time limit is enforced from outside. This one only ends a container whose client hangs or is cut off.
signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + signal.SIGKILL))
signal.alarm(int(seconds))


def end_with_the_client():
    """It sends a byte and holds standard input open. An engine that passes on neither leaves only the alarm."""
    if os.read(0, 1):
        while os.read(0, 1):
            pass
        os._exit(128 + signal.SIGKILL)


no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
probe = os.posix_spawnp(command[0], command, os.environ, file_actions=no_input)
threading.Thread(target=end_with_the_client, daemon=True).start()
ended, status = os.wait()
while ended != probe:  # orphans come to us
    ended, status = os.wait()
with open(status_file, "w") as target:
    target.write(str(-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)))
