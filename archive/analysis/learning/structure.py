"""Finds mistakes that the graph itself shows, in a replay or in a dump made by hand."""

from collections.abc import Iterator

from archive.analysis.faults.finding import Code, Finding, Kind, Moment, at
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.trainings import Training, distinct
from archive.analysis.learning import advice
from archive.analysis.marks import Marks

# Each softmax whose output is taken for logits, through ops that only hand it on.
_SOFTMAX_TWICE = """
    WITH RECURSIVE reached (op_id, first_id, is_end) AS (
        SELECT op_id, op_id, false FROM ops
        WHERE run_id = %(run)s AND kind = 'graph' AND op_type = 'Softmax' AND op_name !~ 'gradient'
        UNION
        SELECT p.op_id, r.first_id, p.op_type ~ 'Softmax'
        FROM reached AS r
        JOIN op_inputs AS i ON i.run_id = %(run)s AND i.input_op_id = r.op_id AND i.position = 0
        JOIN ops AS p ON p.run_id = %(run)s AND p.op_id = i.op_id
        WHERE NOT r.is_end AND (
            p.op_type IN ('Identity', 'Cast', 'Reshape', 'Squeeze')
            OR p.op_type ~ '^(Log|Sparse)?Softmax(CrossEntropyWithLogits)?$'
        )
    )
    SELECT first.op_id, first.op_name, o.graph_id, first.file, first.line, first.code, second.op_id,
        second.op_name, second.op_type
    FROM reached AS r
    JOIN _placed_ops AS first ON first.run_id = %(run)s AND first.op_id = r.first_id
    JOIN ops AS o ON o.run_id = %(run)s AND o.op_id = r.first_id
    JOIN ops AS second ON second.run_id = %(run)s AND second.op_id = r.op_id
    WHERE r.is_end AND EXISTS (
        SELECT FROM ops AS g
        WHERE g.run_id = %(run)s AND g.graph_id = o.graph_id AND g.op_name ~ 'gradient'
    )
    ORDER BY o.position, second.position
"""


def double_softmax(
    marks: Marks, trainings: dict[str, Training], layers: Layers
) -> Iterator[Finding]:
    found: dict[object, Finding] = {}
    pairs = marks.program_rows("softmax twice", _SOFTMAX_TWICE)
    for op_id, name, graph_id, *own, second_id, second_name, second_type in pairs:
        training = trainings.get(graph_id.partition("/")[0])
        layer, built_at = layers.of(op_id, name)
        other = "the loss" if "Entropy" in second_type else layers.of(second_id, second_name)[0]
        is_built_in = built_at.file and layers.only_runs_the_model(op_id)
        places = f"in {layer}, and again in {other or 'what follows'}" if layer else "in a row"
        finding = Finding(
            kind=Kind.DOUBLE_SOFTMAX,
            summary=f"Softmax is applied twice: {places}.",
            function=training.function if training else None,
            layer=layer,
            evidence=["The second takes probabilities for logits, so the model can never be sure."],
            advice=advice.DOUBLE_SOFTMAX,
            **at(Moment("train"), built_at if is_built_in else Code(*own)),
        )
        found.setdefault((finding.function, layer), finding)
    for training in distinct(trainings):
        outputs = [each for each in training.layers.values() if each.is_output]
        is_mismatch = len(outputs) == 1 and outputs[0].activation == "softmax"
        if is_mismatch and training.is_training and training.graphs[-1].from_logits:
            layer = outputs[0].layer
            finding = Finding(
                kind=Kind.DOUBLE_SOFTMAX,
                summary=f"{layer} ends in softmax, though the loss has from_logits=True.",
                function=training.function,
                layer=layer,
                evidence=["Keras undoes it here, but cannot once any op lies between the two."],
                advice=advice.DOUBLE_SOFTMAX,
                **at(Moment("train"), training.built_at(layer)),
            )
            found.setdefault((training.function, layer), finding)
    yield from found.values()
