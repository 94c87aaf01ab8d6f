"""A random workflow, as a file would hold it."""

_KINDS = ("function",) * 4 + ("agent",) * 4 + ("ask", "signal", "wait", "child")
_TOOLS = (
    "look",
    {"Name": "pay", "RequiresApproval": True},
    {"Name": "fire", "AtMostOnce": True},
    {"Name": "fire", "AtMostOnce": True, "Timeout": 1},
    "ask_human",
)
_MODES = ("SharedWorkflowThread", "ThreadPerAgent", "ForkThreadPerAgent")


def workflow(random, has_session):
    document = _graph(random, random.randint(2, 5), 0)
    settings = document["Settings"]
    if has_session or random.random() < 0.15:
        settings["Conversation"] = {"Mode": random.choice(_MODES)}
    if random.random() < 0.1:
        settings["Budget"] = {"MaxModelCalls": random.randint(2, 4)}
    return document


def _graph(random, size, depth):
    nodes, edges = {}, []
    names = [f"{'nck'[depth]}{i}" for i in range(size)]
    for name in names:
        nodes[name] = _node(random, depth)
        if nodes[name].get("OnError", {}).get("Mode") == "Fallback":
            nodes[name]["OnError"]["FallbackAgent"] = f"{name}-spare"
            nodes[f"{name}-spare"] = {"Function": "work"}

    def connect(source, target, odds):
        edge = {"From": source, "To": target}
        if "Wait" not in nodes[source] and random.random() < odds:
            edge["When"] = {"Type": "FieldEndsWith", "Field": "answer", "Value": random.choice("ab")}
        edges.append(edge)

    for i, name in enumerate(names[1:], 1):
        sources = {i - 1 if random.random() < 0.6 else random.randrange(i), random.randrange(-i, i)}
        for source in (names[j] for j in sorted(sources) if j >= 0):
            connect(source, name, 0.2)
    forward = [(edge["From"], edge["To"]) for edge in edges]
    if forward and random.random() < 0.35:
        head, tail = random.choice(forward)
        connect(tail, head, 0.8)
        if random.random() < 0.5:
            connect(tail, tail, 1)
    for name in names:
        if ("Approval" in nodes[name] or "Ask" in nodes[name]) and random.random() < 0.7:
            edges.append({"From": name, "To": "END", "When": {"Type": "Rejected"}})
    settings = {"MaxIterations": random.randint(2, 3)}
    if random.random() < 0.2:
        settings["MaxConcurrency"] = random.randint(1, 2)
    if random.random() < 0.3:
        settings["IterationOptions"] = {"UseChangeAwareIteration": True}
    return {"Name": f"Depth{depth}", "Agents": nodes, "Edges": edges, "Settings": settings}


def _node(random, depth):
    kind = random.choice(_KINDS if depth < 2 else _KINDS[:-1])
    if kind == "wait":
        return {"Wait": random.choice((0.1, 0.5, 3))}
    if kind == "function":
        node = _function(random, depth)
    elif kind == "agent":
        node = _agent(random, depth)
    elif kind == "child":
        node = {"Workflow": _graph(random, random.randint(1, 2), depth + 1)}
    else:
        node = {
            "Ask": {"Prompt": "What next?"} if kind == "ask" else {"Signal": random.choice(("up", "down"))}
        }
        if random.random() < 0.3:
            node["Ask"] |= {"Timeout": random.choice((0.3, 3)), "Default": "nothing"}
    if random.random() < 0.15:
        node |= {"ForEach": "context.items", "MaxConcurrent": random.randint(1, 3)}
    if random.random() < 0.15:
        node["Approval"] = {"MaxRevisions": 1} if kind == "agent" else {"Message": "Is it good?"}
        if random.random() < 0.2:
            node["Approval"] |= {"Timeout": 0.5, "OnTimeout": "Approve"}
    if "Ask" not in node and random.random() < 0.08:
        node["Timeout"] = random.choice((0.2, 1))
    if node.get("Function") == "shaky" or (node.get("Function") != "broken" and random.random() < 0.15):
        node["OnError"] = {"Mode": random.choice(("Isolate", "Skip", "Fallback"))}
    return node


def _function(random, depth):
    name = random.choice(("work", "work", "steps", "steps", "same", "flaky", "shaky", "broken"))
    if name == "broken" and depth:
        name = "work"
    if name == "flaky":
        strategy = random.choice(("Constant", "JitteredExponential"))
        return {"Function": name, "Retry": {"InitialDelay": 0.2, "Strategy": strategy}}
    return {"Function": name}


def _agent(random, depth):
    if random.random() < 0.2:
        return {"Agent": "registered", "Retry": {"InitialDelay": 0.1}}
    tools = {str(tool)[:14]: tool for tool in random.sample(_TOOLS, random.randint(0, 3))}
    tools = list(tools.values())
    if depth < 2 and random.random() < 0.12:
        tools.append({"Name": "delegate", "Description": "Asks others.", "Workflow": _graph(random, 1, 2)})
    return {"Agent": {"SystemInstructions": "Help.", "Tools": tools}, "Retry": {"InitialDelay": 0.1}}
