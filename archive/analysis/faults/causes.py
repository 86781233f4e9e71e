"""Turns the origins of inf and NaN into findings: one for each cause, and none for what follows."""

from dataclasses import replace

from archive.analysis.faults import bad_data, bad_ops, divergence, skips
from archive.analysis.faults.diagnosis import Cause, Effect
from archive.analysis.faults.finding import Finding, Kind
from archive.analysis.faults.layers import Layers
from archive.analysis.faults.logged import logged_fault, loss_growth
from archive.analysis.faults.run_rows import RunRows
from archive.analysis.faults.stored import Fault, stored_faults
from archive.analysis.faults.trainings import Training, distinct

_MOST_FINDINGS = 20


def fault_findings(rows: RunRows, trainings: dict[str, Training], layers: Layers) -> list[Finding]:
    found: dict[object, Finding] = {}
    # The models whose weights are lost. None stands for all that is outside a known model.
    spoilt: set[str | None] = set()
    # Those that have a finding already.
    faulty: set[str | None] = set()
    diverged: set[str | None] = set()
    for fault in stored_faults(rows, trainings):
        origin, training = fault.origin, fault.training
        model, function = (training.model, training.function) if training else (None, None)
        is_lost = model in spoilt or (model is None and bool(spoilt))
        has_fault = model in faulty if model else bool(faulty)
        # What was stored comes back as a variable or, after `adapt`, as a constant.
        is_leftover = (origin.cause == Cause.VARIABLE and has_fault) or (
            origin.cause == Cause.CONSTANT and is_lost
        )
        if is_leftover or (is_lost and origin.is_aftermath) or function in diverged:
            continue
        each = _explain(fault, trainings, layers)
        same = (each.kind, each.phase, each.layer, each.input_name, each.file, each.line)
        found.setdefault(same, replace(each, function=function, origin_id=origin.origin_id))
        faulty.add(model)
        if origin.fate in (Effect.VARIABLE, Effect.STORED):
            spoilt.add(model)
        if each.kind is Kind.DIVERGED:
            diverged.add(function)
        if len(found) == _MOST_FINDINGS:
            break
    findings = list(found.values())
    for training in distinct(trainings):
        kinds = {each.kind for each in findings if each.function == training.function}
        if not kinds and (exploded := divergence.without_overflow(rows, training)):
            findings.append(exploded)
        elif Kind.SKIPPED_UPDATES not in kinds and training.model not in spoilt:
            findings += filter(None, [skips.stalled(training)])
    return findings or list(logged_fault(rows, is_start_seen=bool(trainings)))


def _explain(fault: Fault, trainings: dict[str, Training], layers: Layers) -> Finding:
    if fault.origin.fate == Effect.SKIPPED:
        return skips.skipped_by(fault, bad_ops.bad_op(fault))
    # In a step that raised, a `where` without a bad record may simply not have run.
    has_raised = fault.observation and fault.observation.has_raised
    if fault.origin.masked_by_op_id is not None and not has_raised:
        return bad_ops.masked_too_late(fault)
    if found := bad_data.bad_input(fault, layers):
        return found
    if training := _training_behind(fault.training, trainings):
        found = divergence.before_overflow(fault, training)
    else:
        found = divergence.in_dump(fault, None if trainings else loss_growth(fault.rows))
    return found or bad_ops.bad_op(fault)


def _training_behind(function: Training | None, trainings: dict[str, Training]) -> Training | None:
    """The training itself, or that of the model that is being evaluated."""
    if function is None:
        return None
    alike = (each for each in distinct(trainings) if each.model and each.model == function.model)
    return next((each for each in (function, *alike) if each.is_training), None)
