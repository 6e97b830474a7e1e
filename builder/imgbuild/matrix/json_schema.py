"""The matrix's JSON Schema, for editors.

They see YAML's own types, where imgbuild sees text, and must allow each short form that it does.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from imgbuild.matrix.schema import VERSION, MatrixFile

FILE = "matrix.schema.json"
_TEXT = ["string", "number", "boolean"]


class _AsTyped(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return {"type": _TEXT}

    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        many = super().list_schema(schema)
        return {"anyOf": [many, many["items"], {"type": "null"}]}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        return super().dict_schema(schema) | {"type": ["object", "null"]}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        return {"anyOf": [inner, {"type": ["null", "boolean"]}]}  # `false` takes a map away

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        bare = ["string", "number"] if schema["cls"].shorthand else []
        return super().model_schema(schema) | {"type": ["object", "null", *bare]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def document() -> str:
    schema = MatrixFile.model_json_schema(schema_generator=_AsTyped)
    head = {"$schema": _AsTyped.schema_dialect, "title": f"imgbuild matrix, version {VERSION}"}
    return json.dumps(head | schema | head | {"required": ["version", "name"]}, indent=2) + "\n"
