"""Writes dumps of irregular trainings, in which NaN, validation and retracing come and go."""

from tests.support.dumps import Dump

STEPS = 14


def _bad_steps(chance, steps=STEPS):
    """The steps in which an op gives NaN: none, a few, or all from one on."""
    first = chance.randrange(steps)
    return chance.choice([(), (first,), chance.sample(range(steps), 4), range(first, steps)])


def write_eager(folder, chance, steps=STEPS):
    dump, bad_steps = Dump(folder), _bad_steps(chance, steps)
    is_updating, is_spoilt, kept = chance.random() < 0.6, False, None
    weight = dump.execute("VarHandleOp")
    mask = dump.execute("Fill", neg_inf=2)
    for step in range(steps):
        if step % 5 == 0:
            iterator = dump.execute("AnonymousIteratorV3")
            dump.execute("MakeIterator", [weight, iterator])
        batch = dump.execute("IteratorGetNext", [iterator])
        read = dump.execute("ReadVariableOp", [weight], nan=is_spoilt)
        scores = dump.execute("MatMul", [batch, read], nan=is_spoilt)
        own_mask = dump.execute("Log", [batch], neg_inf=1)
        masked = dump.execute("AddV2", [scores, mask, own_mask], neg_inf=2, nan=is_spoilt)
        shares = dump.execute("Softmax", [masked], nan=is_spoilt)
        is_bad = is_spoilt or step in bad_steps
        loss = dump.execute("Sqrt", [shares], nan=is_bad)
        if kept is not None and chance.random() < 0.7:
            dump.execute("SelectV2", [kept])
        kept = dump.execute("Mean", [loss], nan=is_bad)
        if is_updating:
            dump.execute("AssignSubVariableOp", [weight, loss])
            is_spoilt = is_bad
        if chance.random() < 0.1:
            dump.execute("Cast", [batch])
    return dump.write()


def write_graphs(folder, chance):
    """A function with a mask, a loop and a helper, fed by a dataset."""
    dump, bad_steps, bad_batches = Dump(folder), _bad_steps(chance), _bad_steps(chance)
    is_updating, has_bad_data = chance.random() < 0.5, chance.random() < 0.4
    dataset, helper = dump.graph("Dataset_map_scale"), dump.graph("helper")
    dump.op(dataset, "RealDiv", "RealDiv")
    dump.op(dataset, "Identity", "Identity", ["RealDiv:0"])
    dump.op(helper, "Tanh", "Tanh")
    train, test = (_build(dump, name, is_updating) for name in ("train_step", "test_step"))
    retraced_at, is_spoilt = chance.randrange(2 * STEPS), False
    for step in range(STEPS):
        if step == retraced_at:
            train = _build(dump, "train_step", is_updating)
        if step % 5 == 0:
            iterator = dump.execute("AnonymousIteratorV3")
            dump.execute("MakeIterator", [0, iterator])
        is_batch_bad = has_bad_data and step in bad_batches
        dump.trace(dataset, "RealDiv", nan=is_batch_bad)
        is_bad = is_spoilt or is_batch_bad or step in bad_steps
        for graph, body in [train, *([test] if chance.random() < 0.3 else [])]:
            dump.trace(graph, "IteratorGetNext", nan=is_batch_bad)
            dump.trace(graph, "dense/w/ReadVariableOp", nan=is_spoilt)
            for _ in range(chance.randrange(3)):
                dump.trace(body, "Mul")
            if chance.random() < 0.3:
                dump.trace(helper, "Tanh")
            dump.trace(graph, "dense/Relu", zero=4 if step > 3 else 0)
            dump.trace(graph, "mask", neg_inf=1)
            dump.trace(graph, "Softmax")
            # A slow thread writes its trace after those of a later call.
            delay = 20e-4 * (chance.random() < 0.1)
            dump.now -= delay
            dump.trace(graph, "gradient_tape/Sqrt", nan=is_bad)
            dump.now += delay
            dump.call(graph, [iterator], nan=is_bad)
        is_spoilt = is_updating and is_bad
    return dump.write()


def _build(dump, name, is_updating):
    graph = dump.graph(name)
    body = dump.graph("while_body_7", outer=graph)
    dump.op(body, "Mul", "Mul")
    dump.op(graph, "while", "StatelessWhile")
    dump.op(graph, "w", "Placeholder")
    dump.op(graph, "IteratorGetNext", "IteratorGetNext")
    dump.op(graph, "dense/w/ReadVariableOp", "ReadVariableOp", ["w:0"])
    dump.op(graph, "dense/Relu", "Relu")
    dump.op(graph, "mask", "Log", ["dense/Relu:0"])
    dump.op(graph, "Softmax", "Softmax", ["mask:0"])
    inputs = ["Softmax:0", "IteratorGetNext:0", "dense/w/ReadVariableOp:0"]
    dump.op(graph, "gradient_tape/Sqrt", "Sqrt", inputs)
    dump.op(graph, "Identity", "Identity", ["gradient_tape/Sqrt:0"])
    if is_updating and name == "train_step":
        dump.op(graph, "update", "AssignSubVariableOp", ["w:0", "gradient_tape/Sqrt:0"])
    return graph, body


def write_session(folder, chance):
    dump, bad_steps = Dump(folder), _bad_steps(chance)
    dump.op(dump.root, "mask", "Log")
    dump.op(dump.root, "Softmax", "Softmax", ["mask:0"])
    dump.op(dump.root, "loss", "Sqrt", ["Softmax:0"])
    for step in range(STEPS):
        dump.trace(dump.root, "mask", neg_inf=1)
        dump.trace(dump.root, "Softmax")
        if chance.random() < 0.8:
            dump.trace(dump.root, "loss", nan=step in bad_steps)
    return dump.write()
