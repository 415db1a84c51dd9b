"""Merges the settings file with its included files and `defaults`, and tracks each key's origin."""

from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from monitor.config.yaml_document import DocumentSize, KeyPath, YamlDocument

_LIST_KEYS = ("models", "notify")
# By section of a model. A model that sets one alternative inherits none of the others.
_ALTERNATIVE_KEYS: dict[KeyPath, tuple[set[str], ...]] = {
    ("source",): ({"table"}, {"query"}),
    ("baseline",): ({"start", "end"}, {"first"}, {"table"}, {"query"}),
    ("columns",): ({"score"}, {"classes"}),
}


class Location(NamedTuple):
    # Relative to the settings file's directory. Empty for the settings file itself.
    file_name: str
    line_number: int
    # Within that file.
    key_path: KeyPath

    def format_line(self) -> str:
        return f"{self.file_name}, " * bool(self.file_name) + f"line {self.line_number}"


class MergedDocument:
    """The `data` of all files, with `locations` by key path in `data`, and `errors` by location."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, DocumentSize()
        self.errors: dict[Location, str] = {}
        self._document = self._read_document(path, "")
        self.data = self._document.data
        self.locations = {
            key_path: Location("", line_number, key_path)
            for key_path, line_number in self._document.line_numbers.items()
        }
        if isinstance(self.data, dict):
            for file_name in self._find_included_files():
                self._include_file(file_name)
            self._apply_defaults()
            self._check_unique_names()

    def get_location(self, key_path: KeyPath) -> Location:
        """Return where the key is written. A missing key has the line of its nearest ancestor."""
        if key_path in self.locations or not key_path:
            return self.locations.get(key_path, Location("", 1, ()))
        parent = self.get_location(key_path[:-1])
        return parent._replace(key_path=(*parent.key_path, key_path[-1]))

    def _add_error(self, key_path: KeyPath, message: str) -> None:
        self.errors.setdefault(self.get_location(key_path), message)

    def _read_document(self, path: Path, file_name: str) -> YamlDocument:
        document = YamlDocument(path, self._path.parent, self._size)
        for key_path, message in document.errors.items():
            self.errors[Location(file_name, document.get_line_number(key_path), key_path)] = message
        return document

    def _find_included_files(self) -> Iterator[str]:
        """Yield each file once. Validation reports an `include` of the wrong type."""
        patterns, directory = self.data.get("include"), self._path.parent
        visited_paths = {self._path.resolve()}
        for index, pattern in enumerate(patterns if isinstance(patterns, list) else ()):
            if not isinstance(pattern, str) or "\0" in pattern:
                continue
            # Path.glob rejects absolute patterns, and matches hidden files such as editors' locks.
            matches = glob(pattern, root_dir=directory, recursive=True)  # noqa: PTH207
            file_names = sorted(name for name in matches if not (directory / name).is_dir())
            if not file_names:
                self._add_error(("include", index), f"matches no file in {directory.resolve()}")
            for file_name in file_names:
                path = (directory / file_name).resolve()
                if not path.is_file():
                    self._add_error(("include", index), f"{file_name} is not a regular file")
                elif path not in visited_paths:
                    visited_paths.add(path)
                    yield file_name

    def _include_file(self, file_name: str) -> None:
        document = self._read_document(self._path.parent / file_name, file_name)

        def get_location(*key_path: str | int) -> Location:
            return Location(file_name, document.get_line_number(key_path), key_path)

        if not isinstance(document.data, dict):
            self.errors[get_location()] = "must be a mapping with the keys models and notify"
            return
        offsets: dict[str | int, int] = {}
        for key, items in document.data.items():
            if key not in _LIST_KEYS:
                self.errors[get_location(key)] = (
                    f"an included file takes only models and notify; the rest, such as include "
                    f"and defaults, belongs in {self._path.name}"
                )
            elif not isinstance(items, list | None):
                self.errors[get_location(key)] = "must be a list, such as [a, b]"
            elif items and isinstance(own_items := self.data.get(key) or [], list):
                offsets[key], self.data[key] = len(own_items), own_items + items
        for key_path in document.line_numbers:
            match key_path:
                case (key, int(index), *rest) if key in offsets:
                    self.locations[key, offsets[key] + index, *rest] = get_location(*key_path)

    def _apply_defaults(self) -> None:
        defaults, models = self.data.get("defaults"), self.data.get("models")
        if not isinstance(defaults, dict):
            return
        # Validated as part of each model.
        del self.data["defaults"]
        if "name" in defaults:
            self._add_error(("defaults", "name"), "cannot have a default: set it in each model")
        for index, model in enumerate(models if isinstance(models, list) else ()):
            if isinstance(model, dict):
                self._merge_section(model, defaults, ("models", index), ())

    def _merge_section(
        self, section: dict[str, Any], defaults: dict[str, Any], model_path: KeyPath, path: KeyPath
    ) -> None:
        """Add `defaults` to the `section` at `path` within the model at `model_path`."""
        own_keys = {key for key, value in section.items() if value is not None}
        alternatives = _ALTERNATIVE_KEYS.get(path, ())
        unused_keys = {key for keys in alternatives if not keys & own_keys for key in keys}
        has_alternative = any(keys & own_keys for keys in alternatives)
        for key, default in defaults.items():
            if key not in section and not (has_alternative and key in unused_keys):
                section[key] = default
                self._record_default(default, model_path, (*path, key))
            elif isinstance(section.get(key), dict) and isinstance(default, dict):
                self._merge_section(section[key], default, model_path, (*path, key))

    def _record_default(self, value: Any, model_path: KeyPath, path: KeyPath) -> None:
        """Record the locations of an inherited `value`, and count it towards the size limits."""
        self._document.count_copied_value(value if isinstance(value, str) else "")
        self.locations[*model_path, *path] = self.get_location(("defaults", *path))
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._record_default(item, model_path, (*path, key))

    def _check_unique_names(self) -> None:
        """Report duplicates here if files are included, since validation knows no locations."""
        for key in _LIST_KEYS if self.data.get("include") else ():
            items = self.data.get(key)
            first_indices: dict[str, int] = {}
            for index, item in enumerate(items if isinstance(items, list) else ()):
                name = item.get("name") if isinstance(item, dict) else None
                if isinstance(name, str) and first_indices.setdefault(name, index) != index:
                    first = self.get_location((key, first_indices[name], "name"))
                    first = first._replace(file_name=first.file_name or self._path.name)
                    message = f"the name {name!r} is already used in {first.format_line()}"
                    self._add_error((key, index, "name"), message)
