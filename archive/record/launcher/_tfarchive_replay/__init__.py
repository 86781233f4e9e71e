"""Records by replay: the program's steps run as they are, and a few are run again to be observed.

A replay runs a copy of the step's graph on copies of its variables. It calls none of the program's
Python and writes to none of its state, which is why the results stay the same to the bit.

    recorder    sees each call of a tf.function, and each eager op
    functions   decides how a function is recorded; effects: which ops are safe to run again
    taps        gets hold of the batches and random numbers that a call takes in by itself
    watching    checks every step, and chooses those to observe; history: keeps what replays need
    observing   replays a step with probes; copies: builds the graph for that, from graphs
    notes       what Keras and the tape do while a function is traced; names: puts that into words
    loops       where `fit` and `evaluate` are; pipelines: finds the `map` behind a bad batch
    dump, logs  write the files; runtime: runs ops out of the program's sight
"""
