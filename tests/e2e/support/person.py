"""The person outside a capsule, who sees what waits and answers it."""
import json

from harness import TIMEOUT, ok, wait_until


def waiting(box):
    lines = ok(box.portero("approvals", "--json")).split("\n")
    return [json.loads(line) for line in lines if line]


def next_question(box, agent):
    """The oldest waiting request. Fails at once if the agent's run ends without one."""
    def asked():
        assert agent.poll() is None, f"the run ended first: {agent.communicate()}"
        return waiting(box)
    return wait_until(asked, "a request")[0]


def answer(box, agent, verb="approve"):
    question = next_question(box, agent)
    ok(box.portero(verb, question["id"]))
    return question


def ending(agent):
    """Its exit status, stdout and stderr."""
    out, err = agent.communicate(timeout=TIMEOUT)
    return agent.returncode, out, err


def say(agent, line=""):
    agent.stdin.write(line + "\n")
    agent.stdin.flush()


def outcomes(box, tool):
    return [attempt["outcome"] for attempt in box.attempts("--tool", tool)]


def outbox(box):
    return sorted(box.state.glob("outbox/new/*"))
