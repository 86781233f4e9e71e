import pytest

from archive.formats.errors import FormatError
from archive.formats.event_files.events import (
    CarriedProfile,
    Carrier,
    EventDecoder,
    looks_like_debug_metadata,
    looks_like_event_file,
)
from archive.formats.protobuf.messages import Event, RunMetadata
from archive.formats.run_metadata.bare import parse_whole
from tests.support.dumps import payloads_of
from tests.support.samples import public, sample


def summary(plugin="", tag=b"trace", **tensor):
    value = {"tag": tag, "tensor": {"dtype": 7, **(tensor or {"string_val": [b"payload"]})}}
    if plugin:
        value["metadata"] = {"plugin_data": {"plugin_name": plugin.encode()}}
    return Event(wall_time=1.5, step=7, summary={"value": [value]}).SerializeToString()


def profiles_in(folder):
    (path,) = folder.rglob("events.out.*")
    decoder = EventDecoder()
    return [profile for payload in payloads_of(path) for profile in decoder.decode(payload)]


def test_tagged_run_metadata_is_carried_whatever_its_tag():
    event = Event(step=3, tagged_run_metadata={"tag": b"st\xffep", "run_metadata": b"payload"})
    assert EventDecoder().decode(event.SerializeToString()) == [
        CarriedProfile(r"st\xffep", 3, 0.0, Carrier.TAGGED, b"payload")
    ]


@pytest.mark.parametrize(
    "plugin", ["graph_run_metadata", "graph_run_metadata_graph", "graph_tagged_run_metadata"]
)
def test_plugin_named_once_holds_for_later_values_and_after_resuming(plugin):
    decoder, profile = EventDecoder(), CarriedProfile("trace", 7, 1.5, Carrier(plugin), b"payload")
    assert decoder.decode(summary()) == []
    assert decoder.decode(summary(plugin)) == [profile]
    assert decoder.decode(summary()) == [profile]
    assert decoder.decode(summary(tag=b"other")) == []
    assert EventDecoder({"trace": plugin}).decode(summary()) == [profile]


def test_tag_taken_over_by_another_plugin_is_forgotten():
    decoder = EventDecoder({"trace": "graph_run_metadata"})
    assert decoder.decode(summary("graph_keras_model")) == decoder.decode(summary()) == []


@pytest.mark.parametrize(
    ("tensor", "payload"),
    [({"string_val": [b""]}, b""), ({"string_val": []}, b""), ({"tensor_content": b"\2ab"}, b"ab")],
)
def test_payload_may_be_empty_or_packed(tensor, payload):
    (profile,) = EventDecoder().decode(summary("graph_run_metadata", **tensor))
    assert profile.payload == payload


def test_record_that_is_no_event_is_refused():
    with pytest.raises(FormatError, match="not an Event"):
        EventDecoder().decode(b"\xff")


def test_dumps_and_event_files_are_told_apart_by_their_first_record():
    (dump,) = payloads_of(next(sample("train_broken").glob("*.metadata")))
    event = payloads_of(next(sample("rm_fast").glob("events.*")))[0]
    assert (looks_like_debug_metadata(dump), looks_like_event_file(dump)) == (True, False)
    assert (looks_like_debug_metadata(event), looks_like_event_file(event)) == (False, True)


def test_tensorflows_own_carriers_are_found():
    tagged, traced = profiles_in(sample("rm_session")), profiles_in(sample("rm_tf2"))
    assert {profile.carrier for profile in tagged} == {Carrier.TAGGED}
    assert all(parse_whole(RunMetadata, profile.payload).step_stats.dev_stats for profile in tagged)
    assert any(parse_whole(RunMetadata, profile.payload).function_graphs for profile in traced)


def test_public_event_files_have_their_known_payloads():
    assert [profile.payload for profile in profiles_in(public("tf2_empty_payloads"))] == [b""] * 50
    (profile,) = profiles_in(public("tf2_keras_graph"))
    (function,) = parse_whole(RunMetadata, profile.payload).function_graphs
    assert len(function.pre_optimization_graph.node) == 83
