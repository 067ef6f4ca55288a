"""A workflow's references to files, as opposed to steps, hubs and registries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lmkiln.orchestration.links import references
from lmkiln.orchestration.references import locate_files, locate_folder
from lmkiln.orchestration.workflow import Workflow
from lmkiln.storage import Location


@dataclass(frozen=True)
class FileInput:
    step: str
    option: str
    written: str
    base: Location
    files: list[Location]

    @property
    def is_this_machines(self) -> bool:
        return self.files[0].is_local and not self.written.startswith("package:")


def file_inputs(workflow: Workflow) -> Iterator[FileInput]:
    """Raises for one that is missing."""
    for name, step in workflow.steps.items():
        for option, value in references(step):
            mark, base = step.inputs()[option], workflow.origin.base(name, option)
            if re.match(r"(?!package:)\w+:(?!//)", value) and not (base / value).exists():
                continue
            with workflow.origin.blaming(name, option):
                if mark.kinds:
                    locate_folder(value, mark.kinds, base, mark.foreign)
                files = locate_files(value, base)
            yield FileInput(name, option, value, base, files)
