"""Reading of versioned JSON documents, from a file or from an entry of a ZIP archive."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ..errors import InputError
from .validation import check_file, check_version
from .zip_archive import read_entry

Model = TypeVar("Model", bound=BaseModel)
_MAX_REPORTED_ERRORS = 5  # a long list can have one validation error per element


@dataclass(frozen=True)
class JsonFormat:
    """A JSON object with a format version. Invalid content raises `InputError`.

    The version is checked before the other fields, so that a file from a newer release is
    reported as such and not as damaged.
    """

    version: int  # the newest that this release reads
    max_bytes: int
    remedy: str  # the sentence that ends the error message for a damaged document
    version_key: str = "format_version"

    def read_model(self, path: Path, model: type[Model]) -> Model:
        """Read the file `path` and validate it as `model`."""
        return self.validate_fields(path, self.read_fields(path), model)

    def read_archive_model(
        self, path: Path, archive: zipfile.ZipFile, name: str, model: type[Model]
    ) -> Model:
        """Read the entry `name` of `archive`, opened from `path`, and validate it as `model`.

        Errors of the archive itself, such as a missing or oversized entry, are not translated.
        """
        fields = self._parse_fields(path, read_entry(archive, name, self.max_bytes))
        return self.validate_fields(path, fields, model)

    def read_fields(self, path: Path) -> dict[str, Any]:
        """Read the file `path`, and check only its size, syntax and version."""
        return self._parse_fields(path, check_file(path, self.max_bytes).read_bytes())

    def validate_fields(self, path: Path, fields: dict[str, Any], model: type[Model]) -> Model:
        """Validate `fields`, which were read from `path`, as `model`."""
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            details = "; ".join(
                f"{'.'.join(map(str, detail['loc'])) or 'top level'}: {detail['msg']}"
                for detail in error.errors(include_input=False)[:_MAX_REPORTED_ERRORS]
            )
            raise InputError(f"{path} is damaged ({details}). {self.remedy}") from error

    def _parse_fields(self, path: Path, content: bytes) -> dict[str, Any]:
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is damaged (invalid JSON: {error}). {self.remedy}") from error
        if not isinstance(fields, dict):
            raise InputError(f"{path} is damaged (not a JSON object). {self.remedy}")
        check_version(path, fields.get(self.version_key), self.version)
        return fields
