"""What the tests of sub-agents share."""
import json
import shlex

RUN = {"name": "agent.run"}


def read(*scope, **more):
    return {"name": "fs.read", "scope": list(scope), **more}


def write(*scope, **more):
    return {"name": "fs.write", "scope": list(scope), **more}


FILES = [read("."), write(".")]


def lead(*tools, **keys):
    return {"agent": "lead", "tools": [RUN, *tools], **keys}


def sub(tools, script, flags="", **keys):
    """A shell command that runs `script` as a sub-agent, and leaves it the standard input."""
    grant = json.dumps({"agent": "reader", "tools": tools, **keys})
    return (f"printf %s {shlex.quote(grant)} >/tmp/grant.$$ && "
            f"portero run --grant /tmp/grant.$$ {flags} -- sh -c {shlex.quote(script)}")


def tried(**attempts):
    """A script that prints the name of each of these commands that works."""
    return "".join(f"if ({command}) >/dev/null 2>&1; then echo {name}; fi\n"
                   for name, command in attempts.items())


def outcomes(box, tool, agent=None):
    return [row["outcome"] for row in box.attempts("--tool", tool) if agent in (None, row["agent"])]
