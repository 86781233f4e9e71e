"""Puts each part of a comparison into words, for the command and the web page alike."""

from collections.abc import Iterator, Mapping, Sequence

from archive.analysis.compare.comparison import (
    Conclusion,
    OpChanges,
    Part,
    SourceDiff,
    TensorDifferences,
)
from archive.analysis.filters import describe_steps
from archive.db.rows import Row, Rows
from archive.text import plural

_CHANGES_NAMED = 5
_WEAK_EVIDENCE = {
    "counts": "by their counts of NaN, inf, zero and negative elements, as far as recorded",
    "finiteness": "only by whether they are finite",
    "shapes": "only by their shapes",
}
_UNSEEN_INPUTS = {
    "ReadVariableOp": "It reads a variable, so an earlier update or the initial value differed.",
    "IteratorGetNext": "It is a batch from the input pipeline.",
    "Placeholder": "It is an argument, so the difference came from the caller.",
}


def summaries(changes: Rows, aspect: str) -> list[str]:
    """The summaries of one aspect's rows of compare_context."""
    return [row["summary"] for row in changes if row["aspect"] == aspect]


def on_context(changes: Rows) -> Conclusion:
    changed = [row["summary"] for row in changes if row["aspect"] != "source"]
    if not changed:
        text = "No recorded version, tag or device differs."
        return Conclusion(Part.CONTEXT, text, False)
    return Conclusion(Part.CONTEXT, f"Changed: {listed(changed)}.", True)


def on_source(changes: Rows, *, is_recorded: bool) -> Conclusion:
    if not is_recorded:
        return Conclusion(Part.SOURCE, "Not compared: it takes two dumps that hold source.", False)
    if not (changed := summaries(changes, "source")):
        return Conclusion(Part.SOURCE, "The recorded source is the same.", False)
    return Conclusion(Part.SOURCE, f"Changed: {listed(changed)}.", True)


def on_ops(ops: OpChanges) -> Conclusion:
    counts = {"added": ops.added, "removed": ops.removed}
    counts["changed in dtype, shape or device"] = ops.changed
    changes = [f"{count:,} {what}" for what, count in counts.items() if count]
    if not ops.matched and bool(ops.added) != bool(ops.removed):
        side = "run" if ops.added else "baseline"
        return Conclusion(Part.OPS, f"Not compared: only the {side} recorded its ops.", False)
    if not ops.matched:
        text = "No op could be matched: the programs are unrelated, or were recorded differently."
        return Conclusion(Part.OPS, text if changes else "Neither run has ops.", bool(changes))
    rest = ", ".join(changes) or "none added, removed or changed"
    return Conclusion(Part.OPS, f"{plural(ops.matched, 'op')} matched; {rest}.", bool(changes))


def on_agreement(tensors: TensorDifferences, coverage: Row) -> Conclusion:
    """The conclusion when none of the compared outputs differs."""
    pairs = plural(tensors.compared, "pair")
    if not tensors.compared:
        text = tensors.notes[0]
    elif set(coverage["outputs_by_evidence"]) == {"values"}:
        text = f"All {pairs} of tensors that could be compared agree in value."
    else:
        text = f"No difference shows in {pairs} of tensors, which does not prove equal values."
    return Conclusion(Part.TENSORS, text, False)


def on_divergence(first: Row, added_upstream: str | None) -> Conclusion:
    """The conclusion from the first differing output, and any new op that it depends on."""
    step = "" if first["step"] is None else f" at step {first['step']}"
    text = f"The first to differ is {output_name(first)}{step}: {first['difference']}."
    return Conclusion(Part.TENSORS, f"{text} {_cause(first, added_upstream)}", True)


def nothing_compared(reason: str) -> str:
    return f"Nothing was compared: {reason}."


def tensor_notes(coverage: Row, recorded: Mapping[str, int]) -> Iterator[str]:
    """Says what was compared, and by what. `recorded` counts each run's tensors, by its name."""
    compared, evidence = coverage["pairs"], coverage["outputs_by_evidence"]
    first, last = coverage["first"], coverage["last"]
    steps = "" if first is None or last is None else f", in {describe_steps(first, last)}"
    yield (
        f"Compared {plural(compared, 'pair')} of tensors"
        f" from {plural(coverage['outputs'], 'output')}{steps}."
    )
    if left := [f"{n - compared:,} of {name}" for name, n in recorded.items() if n > compared]:
        yield (
            f"Tensors not compared: {' and '.join(left)}. The other run lacks their op or step,"
            " they are inside tf.data functions, or the debug modes record nothing in common."
        )
    weak = [
        f"{plural(evidence[kind], 'output')} {how}"
        for kind, how in _WEAK_EVIDENCE.items()
        if kind in evidence
    ]
    if weak:
        yield (
            f"Judged {'; '.join(weak)}. Equal counts do not prove equal values, so the runs may"
            " part earlier than shown. Record both in FULL_TENSOR to compare values."
        )
    if "statistics" in evidence:
        yield (
            f"{plural(evidence['statistics'], 'output')} had values that are not identical and"
            " whose elements were not kept or cannot be read, so their statistics were compared."
            " Tolerances of 0 list them all."
        )


def output_name(row: Row) -> str:
    """`dense/MatMul:0`, for a row of compare_tensors or compare_ops."""
    name: str = row["op_name"] or row["baseline_op_name"]
    return name if row["output_slot"] is None else f"{name}:{row['output_slot']}"


def former_name(row: Row) -> str | None:
    """The op's name in the baseline, if the run has it under another."""
    is_renamed = row["op_name"] not in (None, row["baseline_op_name"])
    return row["baseline_op_name"] if is_renamed else None


def inputs(row: Row) -> str:
    """How a differing output's inputs compare. Only values can show that they agree."""
    if row["inputs_agree"]:
        return "agree" if row["evidence"] == "values" else "look alike"
    return "unknown" if row["inputs_agree"] is None else "differ"


def diff_lines(diffs: Sequence[SourceDiff]) -> list[str]:
    """All the diffs as one, with a line for each file that only one run has."""
    return [
        line
        for diff in diffs
        for line in diff.lines
        or [f"Only in the {'run' if diff.file else 'baseline'}: {diff.file or diff.baseline_file}"]
    ]


def _cause(first: Row, added_upstream: str | None) -> str:
    if added_upstream is not None:
        return f"It depends on {added_upstream}, an op that the baseline lacks."
    if first["op_type"] == "Const":
        return "It is a constant."
    if first["inputs_agree"] is None:
        return _UNSEEN_INPUTS.get(first["op_type"], "Not all of its inputs were recorded.")
    if not first["inputs_agree"]:
        return "An input comes from another op than in the baseline."
    if first["evidence"] == "values":
        return "Its inputs agree."
    return "Its inputs agree as far as this debug mode shows."


def listed(names: Sequence[str], most: int = _CHANGES_NAMED) -> str:
    """a, b, c and 2 more"""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
