"""Finding the bundle's configs and weights, running them, and what a config needs to know about its own run."""

import gc
import inspect
import json
import logging
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vesselflow.errors import InputError
from vesselflow.options import as_path, suggestion

if TYPE_CHECKING:
    from monai.bundle import ConfigParser

T = TypeVar("T")

# Read by MONAI itself or by its experiment tracking, so nothing in a config refers to them.
_MONAI_IDS = {"imports", "initialize", "run", "finalize", "save_execute_config", "trainer", "validator", "evaluator"}


def shipped() -> Path:
    """The folder with this package's own `configs` and `models`: inside it when installed, beside it otherwise."""
    package = Path(__file__).resolve().parent
    return package / "shipped" if (package / "shipped").is_dir() else package.parent


def _caller(kind: type[T]) -> T | None:
    """The nearest object of this kind up the stack. MONAI gives a config no other way to its parser or its folder."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if "self" in frame.f_code.co_varnames[:1] and isinstance(owner := frame.f_locals.get("self"), kind):
            return owner
    return None


def _config() -> dict[str, Any]:
    from monai.bundle import ConfigParser

    parser = _caller(ConfigParser)
    assert parser is not None, "this is for use in a config"
    return parser.get()


def root() -> str:
    """The bundle whose config is running, whatever the working directory."""
    from monai.bundle import ConfigWorkflow

    workflow = _caller(ConfigWorkflow)
    folder = workflow.config_root_path.resolve().parent if workflow else None
    return str(folder if folder and (folder / "models").is_dir() else shipped())


def sample_3d(output_dir: Any) -> Path:
    """The built-in volume, which a 3D release trains on when no input is named."""
    from vesselflow.cohort.ledger import LEDGER
    from vesselflow.inputs import find_inputs, sample_volume

    return find_inputs(None, sample=lambda: sample_volume(as_path(output_dir) / LEDGER))[0].paths[0]


def _references(config: Any) -> set[str]:
    text = json.dumps(config, default=lambda _: None).replace("::", "#")
    return set(re.findall(r"[@%](\w+(?:#\w+)*)", text))


def _ids(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Ids down to the components, whose constructors refuse a misspelt argument themselves."""
    for key, value in config.items():
        if not key.startswith("_"):
            yield prefix + key
            if key == "displayable_configs":
                yield from _ids(value, f"{key}#")


def user_error(error: BaseException | None) -> InputError | None:
    """The InputError behind the errors that MONAI wraps it in."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


@contextmanager
def unwrapped() -> Iterator[None]:
    """Lets an InputError out of a config as itself."""
    try:
        yield
    except RuntimeError as error:
        if cause := user_error(error):
            raise cause from None
        raise


def begin(config: str) -> None:
    """The first step of each config's `run`, given its file name. MONAI accepts any override; this refuses the unread.

    Under `python -m monai.bundle` it also makes bad input end in its one line rather than in a traceback.
    """
    if getattr(sys.modules["__main__"].__spec__, "name", None) == "monai.bundle.__main__":
        gc.freeze()  # or the exit spends most of a second on the objects that MONAI's import made
        usual = sys.excepthook

        def briefly(kind: type[BaseException], error: BaseException, trace: Any) -> None:
            if cause := user_error(error):
                sys.stderr.write(f"vesselflow: error: {cause}\n")
            else:
                usual(kind, error, trace)

        sys.excepthook = briefly
    running = _config()
    declared = set(_ids(json.loads((shipped() / "configs" / config).read_text())))
    read = {name for reference in _references(running) for name in (reference, reference.split("#")[0])}
    known = declared | (read & set(_ids(running))) | _MONAI_IDS
    for name in _ids(running):
        if name not in known:
            raise InputError(f"--{name} is not an option of {config}{suggestion(name, known)}; see docs/usage.md")


def settings(of: Sequence[str], without: Collection[str] = ()) -> dict[str, Any]:
    """The running config's entries `of`, and all that they refer to, as written or overridden."""
    config, found, waiting = _config(), {}, list(of)
    while waiting:
        name = waiting.pop().split("#")[0]
        if name in config and name not in found and name not in without:
            found[name] = config[name]
            waiting += _references(config[name])
    return json.loads(json.dumps(found, default=str, sort_keys=True))


def parse(config: str, overrides: Mapping[str, Any]) -> "ConfigParser":
    """One shipped config whose targets all have full names, which spares MONAI's slow search of its modules."""
    from monai.bundle import ConfigParser

    parser = ConfigParser(excludes="monai")
    parser.read_config(shipped() / "configs" / config)
    parser.update(dict(overrides))
    return parser


def run(configs: Sequence[str], overrides: Mapping[str, Any]) -> None:
    """Runs shipped configs as `python -m monai.bundle run` does.

    Give file names as `Path`: MONAI reads a string that starts with $, @ or % as code, and rewrites any # in it.
    """
    from monai.bundle import ConfigWorkflow

    logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)
    files = [str(shipped() / "configs" / name) for name in configs]
    with unwrapped():
        workflow = ConfigWorkflow(files, logging_file=False, workflow_type=None, **overrides)
        workflow.initialize()
        workflow.run()
        workflow.finalize()
