"""Checks, without the debugger, that the models which ordinary.py saved give what they gave."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

X = np.arange(8, dtype="float32").reshape(2, 4) / 8
saved = Path(sys.argv[1])


def check(case, results):
    np.testing.assert_allclose(results, np.load(saved / case / "expected.npy"), rtol=1e-6)


model = tf.saved_model.load(saved / "export")
check("export", model.serve(X))

model = tf.saved_model.load(saved / "saved_model")
check("saved_model", [model.predict(X), np.full((2, 4), model.train(X))])

for case in ("session", "reference_variables"):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(saved / case / "model"))
        loss = graph.signature_def["serving_default"].outputs["loss"].name
        check(case, session.run(loss, {"x:0": [[1, 2]]}))
