"""Hyperparameters, from the hparams plugin and from the model's configuration that Keras logs."""

import json

import pytest

from archive.formats import limits
from archive.formats.errors import FormatError
from archive.formats.event_files.params import Source, read_params
from archive.formats.protobuf.messages import Event
from tests.support.event_logs import hparams, keras_model


def params(source, payload):
    [value] = Event.FromString(payload).summary.value
    return {each.name: (each.value, each.number) for each in read_params(source, value)}


def settings(config):
    return {name: text for name, (text, _) in params(Source.MODEL, keras_model(config, 1)).items()}


def thing(class_name, **config):
    return {"class_name": class_name, "config": config}


def test_hparams_are_text_and_numbers_where_they_can_be():
    given = {"units": 512, "lr": 1e-3, "nesterov": True, "act": "relu", "seed": "42", "é\0": "nan"}
    assert params(Source.HPARAMS, hparams(given, 1)) == {
        "units": ("512", 512),
        "lr": ("0.001", 0.001),
        "nesterov": ("true", None),
        "act": ("relu", None),
        "seed": ("42", 42),
        "é\\x00": ("nan", None),
    }


def test_a_compiled_model_has_the_names_that_users_would_guess():
    penalty = thing("L2", l2=0.009999999776482582)
    model = thing(
        "Sequential", name="ranker", layers=[thing("Dense", name="wide", units=8, reg=penalty)]
    )
    model["compile_config"] = {
        "optimizer": thing("Adam", name="adam_3", learning_rate=0.0010000000474974513, beta_1=0.9),
        "loss": {"class_name": "function", "config": "huber"},
        "metrics": ["mae", thing("AUC", name="auc_2")],
        "loss_weights": None,
        "jit_compile": True,
    }
    assert settings(model) == {
        "model": "ranker",
        "layers": "1",
        "optimizer": "Adam",
        "optimizer.beta_1": "0.9",
        "learning_rate": "0.001",
        "loss": "huber",
        "jit_compile": "true",
        "metrics": '["mae", "AUC"]',
        "wide.class": "Dense",
        "wide.units": "8",
        "wide.reg": "L2",
        "wide.reg.l2": "0.01",
    }


def test_a_schedule_and_loss_scaling_do_not_hide_the_optimizer():
    inner = thing("SGD", learning_rate=thing("CosineDecay", initial_learning_rate=0.1))
    found = settings({"compile_config": {"optimizer": thing("LossScale", inner_optimizer=inner)}})
    assert found == {
        "optimizer": "SGD",
        "loss_scaling": "true",
        "learning_rate": "CosineDecay",
        "learning_rate.initial_learning_rate": "0.1",
    }


def test_one_model_has_the_same_settings_however_many_came_before_it_and_in_keras_2_and_3():
    def model(n, dtype, first, code):
        dense = [thing("Dense", name=f"dense_{n + i}", units=i + 1, dtype=dtype) for i in range(3)]
        inner = thing("Sequential", name=f"sequential_{n + 1}", layers=dense[2:])
        layers = [first, *dense[:2], thing("Lambda", name=f"lambda_{n}", function=code), inner]
        return thing("Sequential", name=f"sequential_{n}", layers=layers)

    shape = {"class_name": "__tuple__", "items": [None, 4]}
    second = thing("InputLayer", name="dense_7_input", batch_input_shape=shape)
    third = thing("InputLayer", name="input_layer_2", batch_shape=[None, 4])
    found = settings(model(7, "float32", second, ["4wEAAA", None, None]))
    policy = thing("DTypePolicy", name="float32") | {"shared_object_id": 1396}
    assert found == settings(model(20, policy, third, thing("__lambda__", code="4wIAAA")))
    units = {name: value for name, value in found.items() if name.endswith("units")}
    assert units == {"dense.units": "1", "dense_1.units": "2", "sequential.dense.units": "3"}
    assert (found["input.input_shape"], found["dtype"]) == ("[null, 4]", "float32")


def test_a_vocabulary_is_brief_and_yet_told_from_another():
    def vocabulary(last):
        layer = thing("StringLookup", name="ids", vocabulary=[*map(str, range(999)), last])
        return settings(thing("Sequential", layers=[layer]))["ids.vocabulary"]

    assert vocabulary("a").startswith("1,000 items")
    assert vocabulary("a") != vocabulary("b")


@pytest.mark.parametrize(
    "odd", [None, 3, "x", [1], {"config": 1}, {"class_name": []}, {"config": {"layers": [1, []]}}]
)
def test_a_configuration_of_any_shape_gives_what_can_be_read(odd):
    layers = [odd, thing("A", name=odd, dtype=odd, field=odd), thing("B", name="b", units=2)]
    assert settings(thing("M", layers=layers) | {"compile_config": odd})["b.units"] == "2"


def test_text_that_postgresql_cannot_hold_is_escaped():
    assert settings(b'{"config": {"a\\u0000": "\\ud800", "b": NaN, "c": 1e999}}') == {
        "model.a\\x00": "\\ud800",
        "model.b": "NaN",
        "model.c": "Infinity",
    }


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"{", "not JSON"),
        (b"\xff\xff", "not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (limits.MAX_PARAMS_BYTES + 1), "past the limit of 16 MiB"),
        (json.dumps({"config": {"x" * 5000: 1}}).encode(), "past the limit of 4,096 characters"),
        (json.dumps({"config": [{}] * 10_001}).encode(), "limit of 10,000 layers"),
        (json.dumps({"config": dict.fromkeys(range(11), 1)}).encode(), "limit of 10 hyperparam"),
    ],
    ids=range(7),
)
def test_a_configuration_that_cannot_be_read_is_refused_with_the_cause(text, reason, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PARAMS", 10)
    with pytest.raises(FormatError, match=reason):
        settings(text)
