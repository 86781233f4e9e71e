import runpy

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from archive.formats.protobuf.messages import DebugEvent, TensorProto
from archive.formats.tensors.dtypes import DTYPES
from tests.support.samples import ROOT

PROTOS = ROOT / "protos"


def descriptors(path):
    return FileDescriptorSet.FromString(path.read_bytes())


def test_descriptor_set_equals_the_proto_files(tmp_path):
    runpy.run_path(str(PROTOS / "regenerate.py"))["compile_descriptors"](tmp_path / "fresh")
    assert descriptors(tmp_path / "fresh") == descriptors(PROTOS / "descriptors.binpb"), (
        "run protos/regenerate.py"
    )


def test_messages_stay_out_of_the_pool_that_tensorflow_uses():
    assert DebugEvent.DESCRIPTOR.file.pool is not descriptor_pool.Default()


def test_no_field_of_a_record_demands_valid_utf8():
    def strings_in(messages):
        for message in messages:
            yield from (f.name for f in message.field if f.type == FieldDescriptorProto.TYPE_STRING)
            yield from strings_in(message.nested_type)

    files = {file.name: file for file in descriptors(PROTOS / "descriptors.binpb").file}
    for name in ("debug_event", "tensor", "event", "xplane", "hlo"):
        assert list(strings_in(files[f"{name}.proto"].message_type)) == []


def test_every_declared_dtype_is_described():
    declared = TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type
    assert set(DTYPES) == set(declared.values_by_number)
