"""Starts MONAI Label on a folder of studies, for this machine only, with a 2D and a 3D model."""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from scripts.hosts.release import NAMES, WEIGHTS, write_bundle
from vesselflow.errors import InputError

HOST = "127.0.0.1"  # Label has no login of its own
SUFFIXES = ("nii.gz", "nii", "nrrd", "mha", "mhd", "png", "jpg", "jpeg", "tif", "tiff", "gif", "bmp", "ppm")


def write_app(app: Path) -> None:
    """Brings the app's code and configs up to date, and keeps its weights, which it may have trained."""
    if app.exists() and not (app / "model" / NAMES[2]).is_dir() and (app.is_file() or any(app.iterdir())):
        raise InputError(f"{app}: holds something other than a vesselflow app; name a new folder with --app")
    for dims, name in NAMES.items():
        own = app / "model" / name / WEIGHTS
        write_bundle(app / "model", dims, own if own.exists() else None)
    shutil.copyfile(Path(__file__).with_name("label_app.py"), app / "main.py")


def serve(studies: Path, app: Path, port: int) -> None:
    if not studies.is_dir():
        raise InputError(f"{studies}: is not a folder; name the folder that holds the images")
    write_app(app)
    # Label reads these on import, here and in each training's process.
    places = {"APP_DIR": app.resolve(), "STUDIES": studies.resolve(), "SERVER_PORT": port}
    os.environ.update({f"MONAI_LABEL_{name}": str(value) for name, value in places.items()})
    patterns = [f"*.{case(suffix)}" for suffix in SUFFIXES for case in (str.lower, str.upper)]
    os.environ.setdefault("MONAI_LABEL_DATASTORE_FILE_EXT", json.dumps(patterns))
    os.environ.setdefault("PYTHONPATH", "")  # Label's trainings do not start without it

    import uvicorn
    from monailabel.config import settings
    from monailabel.utils.others.generic import init_log_config

    # Otherwise any web page that the user has open may read the studies. As a variable it would break the trainings.
    settings.MONAI_LABEL_CORS_ORIGINS = [f"http://{HOST}:{port}"]
    log_config = init_log_config(None, str(app.resolve()), "app.log", "INFO")
    uvicorn.run("monailabel.app:app", host=HOST, port=port, log_config=log_config, access_log=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, help="a folder of pictures and volumes; it needs no labels")
    parser.add_argument("--app", type=Path, default="runs/label", help="for its weights and runs (default: runs/label)")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    try:
        serve(**vars(parser.parse_args()))
    except InputError as error:
        sys.exit(f"vesselflow: error: {error}")
