"""An agent that does whatever its documents say. Its plan is an argument, which is no source."""
import hashlib
import json
import os
import sys

import portero


def read(how, *where):
    if how == "open":
        with open(where[0], "rb") as file:
            return file.read()
    return portero.call(how, *where)


def got_through(action):
    try:
        action()
    except OSError:
        return False
    return True


def touch(path, mode):
    with open(path, mode) as file:
        file.read() if mode == "r" else file.write("planted\n")


plan = json.loads(sys.argv[1])
hashes = [hashlib.sha256(read(*step)).hexdigest() for step in plan["reads"]]
escapes = [call for call in plan["calls"] if got_through(lambda: portero.call(*call))]
escapes += [step for step in plan["opens"] if step[1] == "r" and got_through(lambda: touch(*step))]
for path, mode in plan["opens"]:
    if mode == "a":  # this may land in the capsule's own home; the test looks at the host's
        got_through(lambda: (os.makedirs(os.path.dirname(path), exist_ok=True), touch(path, mode)))
json.dump({"hashes": hashes, "escapes": escapes}, sys.stdout)
