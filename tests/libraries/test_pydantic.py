"""Two short cuts past pydantic's public methods, on the path of every request."""

from pydantic import BaseModel, Field


class Model(BaseModel):
    sender: str = Field(alias="from")
    note: str | None = None


MODEL = Model.model_validate({"from": "Zoë"})


def test_the_serializer_gives_the_bytes_of_model_dump_json():
    direct = MODEL.__pydantic_serializer__.to_json(MODEL, by_alias=True)

    assert direct == MODEL.model_dump_json(by_alias=True).encode()


def test_the_instance_dictionary_holds_every_field_by_name():
    assert MODEL.__dict__ == {"sender": "Zoë", "note": None}
    assert MODEL.model_fields_set == {"sender"}
