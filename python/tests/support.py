import progent


def allowed(tool="t", /, **args):
    try:
        progent.check_tool_call(tool, args)
    except progent.ProgentBlockedError:
        return False
    return True


def allow(**conditions):
    """Makes the policy one allow rule for the tool `t`."""
    progent.update_security_policy({"t": [(1, 0, conditions, 0)]})


def deny(**conditions):
    """Makes the policy one deny rule for the tool `t`, which is otherwise allowed."""
    progent.update_security_policy({"t": [(1, 1, conditions, 0), (2, 0, {}, 0)]})


def offer(*names):
    progent.update_available_tools([{"name": name, "description": name, "args": {"to": {}}} for name in names])


def to(*values, tool="send"):
    """A policy model's rule."""
    return {"name": tool, "args": {"to": {"enum": list(values)}}}
